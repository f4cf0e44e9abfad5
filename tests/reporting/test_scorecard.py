"""The scorecard of attacks that are named, on the page and in the terminal."""

import re

import pytest
import torch

import pointprobe as pp
from pointprobe.reporting import page
from pointprobe.reporting.scorecard import Scorecard, as_html

NAMES = ("<i>right</i>", "left")


class Left(pp.attacks.Attack):
    def propose(self, task, budget):
        return task.points - torch.tensor([budget.epsilon, 0, 0])


def splitter(place):
    def model(points):
        x = points[..., 0].mean(dim=1) - place
        return torch.stack([x, -x], dim=1)

    return model


def evaluate(others, copies=1, **settings):
    """Of the clouds at 0.9, 0.15, 0.25 and -0.5, the budgets take 0 and 2."""
    points = 0.01 * torch.randn(4, 32, 3)
    points[..., 0] += torch.tensor([0.9, 0.15, 0.25, -0.5])[:, None]
    data = pp.Dataset(points.repeat(copies, 1, 1), [0, 0, 0, 1] * copies, class_names=NAMES)
    transfer = {f"other{n}": splitter(0.2) for n in range(others)}
    settings |= {"budgets": ["linf=0.01", "linf=0.3"], "transfer": transfer, "check": False}
    return pp.evaluate(splitter(0), data, attacks=[Left()], name="own", **settings)


def test_it_gives_the_counted_figures_a_failure_and_the_weakest_class():
    report = evaluate(others=1, copies=8)
    card = Scorecard.of(report)
    figures = [[(f.value, f.grade) for f in t.figures.values()] for t in card.threats]
    assert figures == [
        [(100, ""), (75, "")],
        [(100, "holds"), (75, "holds")],
        [(50, "weakens"), (50, "weakens")],
    ]
    assert "<i>right</i> 67% (24 clouds)" in card.weakest

    text = as_html(card, report)
    assert "<i>" not in text and text.count("<svg") == 1
    assert "&lt;i&gt;right&lt;/i&gt; → <span>left</span>" in text
    assert len(re.findall(r"M\d+ \d+h0", text)) == 32


def test_a_few_clouds_do_not_show_that_a_model_holds():
    threats = Scorecard.of(evaluate(others=0, copies=7)).threats
    grades = [(f.value, f.grade) for threat in threats[1:] for f in threat.figures.values()]
    assert grades == [(100, ""), (50, "weakens")]


def test_a_defence_does_not_count_as_another_model():
    verdict = Scorecard.of(evaluate(others=0, defenses=["srs"])).verdict
    assert verdict.startswith("own gets 100% of the clean clouds right, with or without a defence.")


@pytest.mark.parametrize("others", [0, 6])
def test_more_models_add_rows_and_not_sentences(others):
    report = evaluate(others)
    text = repr(report)
    assert text.count("of the clean clouds right") == 1
    assert "Points moved 30% of the radius along each axis" in text
    assert as_html(Scorecard.of(report), report).count("<tr><td>") == (7 if others else 0)


@pytest.mark.parametrize(("width", "media"), [(360, "screen"), (703, "print")])
def test_on_a_phone_and_on_a4_no_figure_is_cut_or_broken(width, media, browser, tmp_path):
    report = evaluate(others=2)
    scorecard = as_html(Scorecard.of(report), report)
    text = page.render([], {}, subject="", scorecard=scorecard, doubts=[], synthetic=False)
    (tmp_path / "page.html").write_text(text, "utf-8")
    browser.open(tmp_path / "page.html", width=width, media=media)
    boxes = browser("""[...document.querySelectorAll(".value, .grade.weakens")].map(
        (e) => [e.scrollWidth - e.clientWidth, e.offsetHeight, e.getBoundingClientRect().right])""")
    assert len(boxes) == 12
    assert all(spill <= 1 and height < 25 and right <= width for spill, height, right in boxes)
