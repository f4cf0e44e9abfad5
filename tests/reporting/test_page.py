"""The page in Chromium: its viewer, and its looks on a phone, in the dark and on paper."""

import base64
import io
import shutil
from pathlib import Path

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.colors import to_rgb

import pointprobe as pp
from pointprobe.pipeline.manifest import AuditRecord
from pointprobe.reporting import Report, charts, page
from pointprobe.reporting.audit_charts import accuracy_by_size
from pointprobe.reporting.glossary import Glossary
from pointprobe.reporting.panels import DPI, PIXELS_AN_INCH, styles_of
from pointprobe.reporting.printing import parts_for_paper
from pointprobe.reporting.viewer import FOOLED, HELD, SPOILT, Gallery, gaps_between

NAMES = ("</script><script>document.title='owned'</script>", "=1+$x^$")
PARTS = """
import torch
import pointprobe as pp

def splitter(place):
    def model(points):
        x = points[..., 0].mean(dim=1) - place
        return torch.stack([x, -x], dim=1)
    return model

first_model_with_a_long_name, second, third = splitter(0), splitter(0.02), splitter(-0.02)

class Left(pp.attacks.Attack):
    def propose(self, task, budget):
        return task.points - torch.tensor([budget.epsilon, 0, 0])
"""
CHOSEN = """[
  ...["set", "example"].map((id) => document.getElementById(id).selectedOptions[0].text),
  ...[...document.querySelectorAll("#views strong")].slice(0, 2).map((e) => e.textContent)]"""
CANVAS = 'document.querySelectorAll("canvas")[1]'
# The width of A4 within the page's margins, in pixels.
A4 = 703


@pytest.fixture(scope="module")
def victims(tmp_path_factory):
    """Three victims. Of the clouds at 0.9, 0.15, 0.25 and -0.5, the budgets take 0, 1 and 2."""
    folder = tmp_path_factory.mktemp("victims")
    (folder / "parts.py").write_text(PARTS)
    ball = 0.05 * torch.randn(4, 32, 3, generator=torch.Generator().manual_seed(0))
    points = ball - ball.mean(dim=1, keepdim=True)
    points[..., 0] += torch.tensor([0.9, 0.15, 0.25, -0.5])[:, None]
    data = pp.Dataset(points, [0, 0, 0, 1], ids=tuple("abcd"), class_names=NAMES)
    models = [f"{folder}/parts.py:{n}" for n in ("first_model_with_a_long_name", "second", "third")]
    study = {
        "models": models,
        "attacks": [f"{folder}/parts.py:Left"],
        "budgets": ["linf=0.01", "linf=0.2", "linf=0.3"],
        "defenses": ["srs"],
        "adaptive": False,
        "measures": ["curvature", "csd", "knn-distance", "emd"],
        "check": False,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pointprobe.studies.study.Data.load", lambda *_: data)
        patch.setattr(Report, "draw", lambda *_: None)
        report = pp.run_study(study, folder / "run")
    (folder / "report.html").write_text(report.html(), "utf-8")
    return folder / "report.html"


@pytest.fixture(scope="module")
def generative(tmp_path_factory):
    stored = Path(__file__).parent.parent / "released" / "generation_1"
    folder = shutil.copytree(stored, tmp_path_factory.mktemp("generative") / "run")
    pp.load_run(folder).draw(folder)
    return folder / "report.html"


@pytest.fixture(params=["victims", "generative"])
def any_page(request, browser):
    return request.getfixturevalue(request.param)


def drawing(browser):
    return browser(f"{CANVAS}.toDataURL()")


def pixels(png):
    return matplotlib.image.imread(io.BytesIO(png))


def pick(browser, select, index):
    browser(
        f"""{{ const list = document.getElementById("{select}"); list.value = {index};
        list.dispatchEvent(new Event("change")); }}"""
    )


def test_the_viewer_starts_on_a_failure_and_marks_failures(browser, victims):
    browser.open(victims)
    title, example, clean, attacked = browser(CHOSEN)
    assert title.startswith("1 of 4 fooled") and title.endswith("linf=0.2")
    assert (example, clean, attacked) == (f"✗ fooled: {NAMES[0]} (b)", *NAMES)
    marks = browser('[...document.getElementById("example").options].map((o) => o.text[0])')
    assert marks == list("✗✓✓✓")
    assert browser("document.title").startswith("pointprobe")


def test_a_colour_means_one_distance_in_every_set(browser, victims):
    def colour(place):
        pick(browser, "set", place)
        found = pixels(base64.b64decode(drawing(browser).partition(",")[2]))
        return 255 * np.median(found[found[..., 3] == 1], axis=0)[:3]

    browser.open(victims)
    # For either victim, 0.01 is at the legend's second tick; 0.3 is halfway to the last.
    assert colour(0) == pytest.approx([226, 170, 48], abs=2)
    assert colour(3) == pytest.approx([226, 170, 48], abs=2)
    assert colour(2) == pytest.approx([200, 61, 122], abs=3)


def test_the_keyboard_the_wheel_and_the_mouse_move_the_view(browser, any_page):
    browser.open(any_page)
    browser(f"{CANVAS}.focus()")
    seen, place = [drawing(browser)], browser("scrollY")
    for key, code in (("ArrowLeft", 37), ("ArrowDown", 40), ("+", 187)):
        browser.press(key, code)
        seen.append(drawing(browser))
    box = browser(f"{CANVAS}.getBoundingClientRect().toJSON()")
    x, y = box["x"] + 50, box["y"] + box["height"] / 2
    browser.mouse("mouseWheel", x, y, deltaX=0, deltaY=200)
    seen.append(drawing(browser))
    assert float(browser('document.getElementById("zoom").value')) < 1
    for kind, across in (("mousePressed", 0), ("mouseMoved", 60), ("mouseReleased", 60)):
        browser.mouse(kind, x + across, y, button="left")
    seen.append(drawing(browser))
    assert len(set(seen)) == 6
    assert browser("scrollY") == place
    browser.press("0")
    assert drawing(browser) == seen[0]
    first = browser(CHOSEN)
    browser.press("n")
    assert browser(CHOSEN)[1] != first[1]
    browser.press("p")
    assert (browser(CHOSEN), drawing(browser)) == (first, seen[0])


def test_back_returns_to_the_same_cloud_under_its_own_name(browser, any_page, tmp_path):
    (tmp_path / "other.html").write_text("<p>Elsewhere")
    browser.open(any_page)
    first = drawing(browser)
    pick(browser, "example", 1)
    chosen = browser(CHOSEN), drawing(browser)
    assert chosen[1] != first
    browser("addEventListener('unload', () => {})")  # So that Back loads the page anew.
    browser.open(tmp_path / "other.html")
    browser.back()
    assert (browser(CHOSEN), drawing(browser)) == chosen


def test_on_a_phone_nothing_sticks_out_and_charts_are_legible(browser, any_page):
    browser.open(any_page, width=360)
    assert browser("document.documentElement.scrollWidth") == 360
    scales = browser(
        """[...document.querySelectorAll(".chart div svg, .figure img")].map(
        (e) => e.getBoundingClientRect().width / e.getAttribute("width"))"""
    )
    # The smallest labels are of 8.5 points.
    assert min(scales) * 8.5 / 72 * PIXELS_AN_INCH >= 10


def test_in_the_dark_the_page_and_its_figures_are_dark_and_their_ink_light(browser, any_page):
    browser.open(any_page, width=500, scheme="dark")
    for selector in ("h1", ".chart, .figure", ".scroll:has(#verdicts)"):
        box = browser(f'document.querySelector("{selector}").getBoundingClientRect().toJSON()')
        clip = {side: box[side] for side in ("x", "y", "width", "height")}
        light = pixels(browser.picture(**clip))[..., :3].mean(axis=2)
        assert np.median(light) < 0.15 and light.max() > 0.7


def test_on_a4_every_column_is_within_the_sheet(browser, any_page):
    cells = """[...document.querySelectorAll("td, th")].filter((e) => %s).map(
        (e) => [e.textContent, e.getBoundingClientRect().right])"""
    browser.open(any_page)
    on_screen = browser(cells % '!e.closest(".on-paper")')
    browser.open(any_page, width=A4, media="print")
    on_paper = browser(cells % "e.checkVisibility()")
    assert {text for text, _ in on_paper} >= {text for text, _ in on_screen}
    assert max(right for _, right in on_paper) <= A4
    assert browser("document.documentElement.scrollWidth") <= A4


def test_on_a4_no_budget_or_number_is_cut_in_two(browser, victims):
    browser.open(victims, width=A4, media="print")
    lines = browser(
        """[...document.querySelectorAll("td:not(:has(small)), small")].filter(
        (e) => e.checkVisibility() && /^(linf=|\\[?\\d)[^a-z]*$/.test(e.textContent)).map((e) => {
          const text = new Range(); text.selectNodeContents(e);
          return new Set([...text.getClientRects()].map((box) => box.top)).size; })"""
    )
    assert len(lines) > 100 and set(lines) == {1}


def test_each_section_explains_the_terms_that_it_uses(browser, victims):
    browser.open(victims)
    found = browser('[...document.querySelectorAll("h2, dt")].map((e) => e.textContent)')
    attacks = found[found.index("Attacks") : found.index("Transfer")]
    assert {"victim", "linf", "srs", "oblivious", "Chamfer", "curvature", "EMD"} <= set(attacks)
    assert not {"seed", "severity", "point-l2"} & set(found)


def test_a_name_is_explained_by_its_column_and_in_full_only_once():
    glossary = Glossary()
    attack = glossary("", [pd.DataFrame({"attack": ["occlusion,steps=2"], "class": "seed"})])
    assert list(attack.new) == ["occlusion"] and "Wicker" in attack.new["occlusion"]
    corruption = [pd.DataFrame({"corruption": ["occlusion"]})]
    assert glossary("", corruption).new["occlusion"].startswith("One view")
    again = glossary("", corruption)
    assert (again.new, list(again.known)) == ({}, ["corruption", "occlusion"])


def test_a_series_stands_at_the_tick_of_its_budget_and_at_its_own_distance():
    rows = pd.DataFrame(
        {"attack": attack, "budget": f"linf={size}", "mean_l2": 10 * size, "success": size}
        for attack in "ABCDEF"
        for size in (0.5, 0.001, 0.002)
    ).assign(victim="m", evaluated_on="m", defense="none", noise_success=0.0)
    (axes,) = charts.success_by_budget(rows, "linf").axes
    ticks = [float(label.get_text()) for label in axes.get_xticklabels()]
    for line in axes.lines[::2]:
        assert [100 * ticks[round(x)] for x in line.get_xdata()] == pytest.approx(line.get_ydata())
    (axes,) = charts.success_by_distortion(rows).axes
    assert {x for line in axes.lines for x in line.get_xdata()} == set(rows["mean_l2"])


def test_success_is_drawn_against_the_setting_that_varies():
    rows = pd.DataFrame({"value": [0.5, 0, 0.25], "success": [0.3, 0.1, 0.2]})
    rows = rows.assign(victim="m", evaluated_on="m", budget="l2=1")
    (axes,) = charts.setting_lines("gamma", rows).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0", "0.25", "0.5"]
    assert axes.lines[0].get_xydata().tolist() == [[0, 10], [1, 20], [2, 30]]


@pytest.mark.parametrize("sizes", [[95, 204], [2, 204]])
def test_an_audit_s_axis_is_labelled_with_plain_numbers(sizes):
    rows = pd.DataFrame({"model": "m", "threat": "dropped", "smallest": sizes, "length": np.nan})
    threat = {"attack": "a", "budget": "points=512", "stated": 51, "check": ("a", "points=51")}
    chart = accuracy_by_size(rows, AuditRecord(version=1, model="m", threats={"dropped": threat}))
    labels = {label.get_text() for label in chart.axes[0].get_xticklabels(which="both")} - {""}
    assert "100" in labels and all(float(label) for label in labels)


def test_a_wide_table_is_cut_into_parts_that_each_name_their_rows():
    table = pd.DataFrame({"attack": ["pgd"], "seed": 0, "on": "dgcnn"})
    table = table.assign(**{f"m{n}": "12.5 [3, 40]" for n in range(20)})
    parts = parts_for_paper(table)
    assert len(parts) > 2 and all(list(part)[:3] == list(table)[:3] for part in parts)
    assert [name for part in parts for name in list(part)[3:]] == list(table)[3:]


def test_equal_series_all_show_and_the_windows_leave_out_nothing():
    rows = pd.DataFrame(
        {"model": model, "corruption": name, "severity": severity, "clean_accuracy": 0.9}
        | dict.fromkeys(["accuracy", "accuracy_low", "accuracy_high"], 0.5)
        for name in ("jitter", "rotate")
        for model in "ABCD"
        for severity in (1, 2)
    )
    chart = charts.accuracy_by_severity(rows)
    picture = pixels(page.drawn(chart, "png"))[..., :3]
    page.drawn(chart, "pdf")
    legend, panels = chart.tiles()

    def window(tile):
        left, top, width, height = (side * DPI / PIXELS_AN_INCH for side in tile[:4])
        return picture[max(int(top), 0) : int(top + height), max(int(left), 0) : int(left + width)]

    for style, entry in zip(styles_of("ABCD").values(), legend, strict=False):
        for tile in (entry, *panels):
            is_own = np.abs(window(tile) - to_rgb(style["color"])).max(axis=2) < 0.02
            assert is_own.sum() > 30
    for tile in (*legend, *panels):
        window(tile)[:] = 1
    assert picture.min() == 1


def test_a_heat_map_says_which_axis_is_the_source():
    matrix = pd.DataFrame([[1, 0.2]], index=["made"], columns=["made", "other"])
    (axes,) = charts.matrices({("linf", "pgd"): matrix}).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["made"]
    assert "source" in axes.get_ylabel() and "target" in axes.get_xlabel()


def test_a_rare_failure_is_shown_first_and_so_is_a_rare_cloud_that_held():
    labels = [str(place // 10) for place in range(50)]
    assert Gallery(200).chosen([HELD] * 49 + [FOOLED], labels) == [49]
    chosen = Gallery(1).chosen([FOOLED] * 48 + [SPOILT, HELD], labels)
    assert chosen[:5] + chosen[-2:] == [0, 10, 20, 30, 40, 49, 48]


def test_added_and_dropped_points_get_their_distance_from_the_other_cloud():
    before = torch.tensor([[0.0, 0, 0], [1, 0, 0]])
    lost, new = gaps_between(before, torch.tensor([[0.0, 0, 0], [0, 0.5, 0], [0, 0, 0]]), False)
    assert (lost.tolist(), new.tolist()) == ([0, 1], [0, 0.5, 0])
