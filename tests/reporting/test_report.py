import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

import pointprobe as pp
from pointprobe.reporting import analysis
from pointprobe.reporting.sheets import read_csv, write_csv, write_latex

NAMES = ("</script><script>document.title='owned'</script>", "=1+$x^$")
RELEASED = Path(__file__).parent.parent / "released"


def split_at(place):
    def model(points):
        x = points[..., 0].mean(dim=1) - place
        return torch.stack([x, -x], dim=1)

    return model


class Left(pp.attacks.Attack):
    def propose(self, task, budget):
        return task.points - torch.tensor([budget.epsilon, 0, 0])


def line(*places):
    points = torch.tensor(places)[:, None, None] * torch.tensor([1.0, 0, 0]).expand(8, 3)
    return pp.Dataset(points, [int(place < 0) for place in places], class_names=NAMES, name="<b>x")


def run(out=None, place=0):
    return pp.evaluate(
        split_at(place),
        line(0.15, 0.25, 0.35, -0.5),
        attacks=[Left()],
        budgets=["linf=0.1", "linf=0.2", "linf=0.3"],
        transfer={"wary": split_at(0.1), "=calm": split_at(-0.1)},
        defenses=[torch.nn.Identity()],
        name="<i>@me",
        out=out,
    )


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return run(tmp_path_factory.mktemp("run"))


def test_the_derived_figures_are_those_worked_out_by_hand(report):
    # Clouds lost at the three budgets: 0, 1, 2 on the victim; 1, 2, 3 and 0, 0, 1 on the others.
    score = analysis.transferability(report.summary).iloc[-1]
    assert (score["success"], score["transfer"]) == pytest.approx((3 / 12, 7 / 24))
    (matrix,) = analysis.transfer_matrices(report.summary).values()
    assert matrix.to_numpy(float)[0] == pytest.approx([3 / 12, 6 / 12, 1 / 12])
    classes = analysis.by_class(report).query("budget == 'linf=0.3'")
    assert classes["robust_accuracy"].tolist() == pytest.approx([1 / 3, 1])
    defended = analysis.defences(report).query("defense == 'Identity'")
    assert defended["oblivious"].tolist() == defended["adaptive"].tolist() == [0, 0.25, 0.5]


def test_a_run_loads_as_it_was(report):
    loaded = pp.load_run(report.folder)
    for table in ("summary", "worst_case"):
        pd.testing.assert_frame_equal(
            getattr(loaded, table), getattr(report, table), check_dtype=False
        )
    assert loaded.clouds["label"].tolist() == report.clouds["label"].tolist()
    assert all(torch.equal(loaded.sets[key].points, report.sets[key].points) for key in report.sets)
    assert repr(loaded) == repr(report)


def test_figures_and_tables_are_saved_too(report):
    figures = {file.name: file.read_bytes()[:4] for file in (report.folder / "figures").iterdir()}
    for name in ("accuracy_by_budget", "success_by_distortion", "transfer_matrices", "defenses"):
        assert (figures[f"{name}.pdf"], figures[f"{name}.png"]) == (b"%PDF", b"\x89PNG")
    assert "'=1+$x^$" in (report.folder / "tables" / "by_class.csv").read_text()
    assert r"=1+\$x\textasciicircum{}\$" in (report.folder / "tables" / "by_class.tex").read_text()


def test_users_text_stays_text_and_the_page_needs_no_network(report):
    page = (report.folder / "report.html").read_text()
    assert "&lt;b&gt;x" in page
    assert page.count("<script") == page.count("</script") == 2
    assert not any(
        text in page + report._repr_html_() for text in ("<b>", "<i>", "http:", "https:")
    )


def test_two_runs_side_by_side(report, command, tmp_path):
    run(tmp_path / "after", place=-0.1)
    status, out, _ = command("report", report.folder, tmp_path / "after")
    assert status == 0
    assert "within linf=0.3 50.0 75.0 +25.0 could be chance 1 0 1.000" in " ".join(out.split())
    page = Path(out.split()[-1]).read_text()
    assert "+25.0" in page
    assert "<i>" not in page


@pytest.mark.parametrize("text", ["=a", "'=a", "'a", "-1", "-", "NA", "007", "@x", 'a,\n"b"', "é"])
def test_text_survives_a_spreadsheet_file(text, tmp_path):
    write_csv(pd.DataFrame({"name": [text], "value": [0.25]}), tmp_path / "a.csv")
    assert read_csv(tmp_path / "a.csv", {"value": "float64"}).iloc[0].tolist() == [text, 0.25]


def test_latex_gets_no_commands_from_text(tmp_path):
    write_latex(pd.DataFrame({"a_b": [r"[1] \input{x} 5% & #"]}), tmp_path / "a.tex")
    assert r"{[}1{]} \textbackslash{}input\{x\} 5\% \& \# \\" in (tmp_path / "a.tex").read_text()


@pytest.mark.parametrize("name", ["run_1", "scored_1"])
def test_a_run_of_format_1_opens_whole_and_is_not_added_to(name, command, tmp_path, blank_figures):
    folder = shutil.copytree(RELEASED / name, tmp_path / name)
    loaded = pp.load_run(folder)
    for table in ("summary", "worst_case")[: 1 + (name == "run_1")]:
        then = pd.read_csv(folder / f"{table}.csv")
        now = getattr(loaded, table)[then.columns]
        pd.testing.assert_frame_equal(now, then, check_dtype=False)
    assert [len(attacked) for attacked in loaded.sets.values()] == [2, 2] * (name == "run_1")
    assert command("report", folder)[0] == 0
    assert (folder / "run.json").read_bytes() == (RELEASED / name / "run.json").read_bytes()
    with pytest.raises(pp.InputError, match="different study"):
        run(folder)


def test_a_run_of_format_2_opens_whole_but_is_no_evidence_for_the_guard(
    command, tmp_path, blank_figures
):
    folder = shutil.copytree(RELEASED / "run_2", tmp_path / "run")
    loaded = pp.load_run(folder)
    for table in ("summary", "worst_case"):
        then = pd.read_csv(folder / f"{table}.csv")
        pd.testing.assert_frame_equal(getattr(loaded, table)[then.columns], then, check_dtype=False)
    assert [len(attacked) for attacked in loaded.sets.values()] == [2, 2]
    assert command("report", folder)[0] == 0
    assert command("report", folder, "--fail-under", 90)[0] == 3
    assert command("report", folder, "--fail-under", 0)[0] == 1


def test_a_finished_run_of_an_earlier_release_is_shown_as_it_stands(tmp_path):
    folder = shutil.copytree(RELEASED / "run_2_finished", tmp_path / "run")
    (stored,) = pp.load_run(folder).sets.values()
    data, before = replace(stored, points=stored.clean), (folder / "run.json").read_bytes()
    settings = {"attacks": ["3d-adv,steps=5"], "check": False, "out": folder}
    report = pp.evaluate("dgcnn-robust", data, budgets=["linf=0.1"], **settings)
    assert report.settings["versions"]["pointprobe"] == "0.3.0"
    for model, budgets in (
        ("dgcnn-robust", ["linf=0.1", "l2=1"]),
        ("dgcnn-robust,k=3", ["linf=0.1"]),
    ):
        with pytest.raises(pp.InputError, match=r"another build of pointprobe \(0.3.0\)"):
            pp.evaluate(model, data, budgets=budgets, **settings)
    assert (folder / "run.json").read_bytes() == before


def test_a_generative_run_of_format_1_opens_whole(command, tmp_path):
    folder = shutil.copytree(RELEASED / "generation_1", tmp_path / "run")
    loaded = pp.load_run(folder)
    for table in ("summary", "quality"):
        then = pd.read_csv(folder / f"{table}.csv")
        then["method"] = then["method"].str.replace("advgcgan", "advgcgan-plus")
        pd.testing.assert_frame_equal(getattr(loaded, table)[then.columns], then, check_dtype=False)
    assert [len(made) for made in loaded.sets.values()] == [2, 2, 2]
    assert command("report", folder)[0] == 0
