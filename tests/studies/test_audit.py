"""The audit, of a model whose every breaking point is known."""

import re
import shlex
import shutil
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO

import numpy as np
import pandas as pd
import pytest
import torch

import pointprobe as pp
from pointprobe.cli import run
from pointprobe.pipeline.curves import median
from pointprobe.pipeline.guard import audit_shortfall
from pointprobe.pipeline.parts import ModelSpec
from pointprobe.reporting.comparison import Comparison
from pointprobe.reporting.viewer import viewer_data
from pointprobe.studies.audit import audit_experiment

NET = """
import pathlib, torch
def net(points):
    if points.requires_grad:
        pathlib.Path("attacked").touch()
    x = points[..., 0].mean(dim=1)
    return 10 * torch.stack([x, -x], dim=1)
def masked(points):
    return net(torch.from_numpy(points.detach().numpy())) - 0.001 * net(points)
"""
# Each cloud's mean x in the common frame, which is its smallest L∞; and its radius in cm.
MEANS, RADII = np.array([0.01, 0.03, 0.1, -0.05]), np.array([10, 20, 30, 40])
AUDIT = "audit --model net.py:net --data clouds.npz --unit cm --out run"


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """The folder, and what the command printed on each stream."""
    folder = tmp_path_factory.mktemp("audited")
    (folder / "net.py").write_text(NET)
    points = np.random.default_rng(0).normal(0, 0.1, (4, 16, 3))
    points[:, :2] = [[1, 0, 0], [-1, 0, 0]]
    points[:, 2:6] = [[0, 0.5, 0], [0, -0.5, 0], [0, 0, 0.5], [0, 0, -0.5]]
    points[:, 6:, 0] += 1.6 * (MEANS - points[..., 0].mean(axis=1))[:, None]
    points *= RADII[:, None, None]
    np.savez(folder / "clouds.npz", points=points, labels=[0] * 4, class_names=["<b>", "left"])
    with chdir(folder), redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as errors:
        assert run(AUDIT.split()) == 0
    return folder, out.getvalue(), errors.getvalue()


@pytest.fixture
def folder(audited, tmp_path, monkeypatch, no_page):
    """A copy to work in."""
    monkeypatch.chdir(shutil.copytree(audited[0], tmp_path / "copy"))
    (tmp_path / "copy" / "attacked").unlink()
    return tmp_path / "copy"


def test_the_smallest_budgets_are_the_true_ones_in_the_data_s_unit(audited):
    found = pd.read_csv(audited[0] / "run" / "smallest_budgets.csv").set_index("threat")
    true = MEANS.clip(min=0)
    assert np.allclose(found.loc["linf", "smallest"], true, rtol=0.02)
    assert np.allclose(found.loc["l2", "smallest"], true * 16**0.5, rtol=0.02)
    assert np.allclose(found.loc["linf", "length"], true * RADII, rtol=0.02)
    assert found.loc["added", "smallest"].tolist() == [1, 1, 1, 0]
    curve = pd.read_csv(audited[0] / "run" / "curves.csv").query("threat == 'linf'")
    assert curve["accuracy"].tolist() == [0.75, 0.5, 0.25, 0]
    assert "Half of the clouds fall at 0.6" in audited[1] and "is taken to be in cm" in audited[2]


def test_the_curve_agrees_with_the_suite_and_no_corruption_enters_it(folder):
    audit, data = pp.load_run("run"), pp.load_data("clouds.npz")
    suite = pp.evaluate("net.py:net", data, budgets=["linf=0.04", "l2=1"]).worst_case
    accuracy = audit.scorecard.set_index("threat")["accuracy"]
    assert accuracy[["linf", "l2"]].tolist() == suite["robust_accuracy"].tolist() == [0.25, 0]
    assert not audit.corrupted.query("cloud == 2")["correct"].all()
    stray = audit.corrupted.query("corruption in ['add-global', 'add-local', 'background']")
    assert accuracy["stray"] == pytest.approx(stray["correct"].mean())


def test_it_says_its_time_first_and_then_cheap_results_and_fits_a_screen(audited):
    _, out, errors = audited
    told = ["will take about", "Clean clouds: 75%", "Sensor noise", "Turned by", "along each axis"]
    places = [errors.index(text) for text in told]
    assert places == sorted(places)
    assert len(out.splitlines()) <= 50
    assert max(len(line) for line in out.splitlines() if "pointprobe " not in line) <= 100


def test_it_resumes_without_attacking_again_and_guards(folder, command):
    def state():
        jobs = {file: file.stat().st_mtime_ns for file in folder.glob("run/jobs/*")}
        return jobs, (folder / "run" / "scorecard.csv").read_bytes()

    before = state()
    status, _, errors = command(*AUDIT.split(), "--fail-under", "linf=30")
    assert status == 3 and "25.0% under the threat linf" in errors
    assert before[0] and state() == before
    assert len(pp.load_run("run").corrupted_failures)


@pytest.mark.parametrize(
    ("limit", "reason"),
    [("lnf=30", "linf"), ("linf=0.3", "write 30"), ("linf=", "percentage")],
)
def test_a_wrong_limit_is_refused_at_once(limit, reason, folder, command):
    status, _, errors = command(*AUDIT.split(), "--fail-under", limit)
    assert status == 1 and reason in errors and not (folder / "attacked").exists()


def test_the_guard_counts_every_attack_and_passes_only_on_evidence(folder, command):
    report = pp.load_run("run")
    assert audit_shortfall(report, {"linf": 0.25, "clean": 0.75}) is None
    assert "threat added" in audit_shortfall(report, {None: 0.2})
    with pytest.raises(pp.InputError, match="no figure for transfer"):
        audit_shortfall(report, {"transfer": 0})

    assert command("report", "run", "--fail-under", 0)[0] == 0
    table = pd.read_csv("run/per_cloud.csv", dtype=str, keep_default_na=False)
    table[table["attack"] != "fewest-added"].to_csv("run/per_cloud.csv", index=False)
    assert command("report", "run", "--fail-under", 0)[0] == 1


def test_a_masked_gradient_is_not_graded_as_robustness(folder, command, monkeypatch):
    monkeypatch.setattr("pointprobe.studies.audit.BENCHMARKS", ["jitter"])
    monkeypatch.setattr("pointprobe.attacks.suite.standard._QUERIES", 5)
    arguments = ["--model", "net.py:masked", "--data", "clouds.npz", "--fail-under", "linf=0"]
    status, out, errors = command("audit", *arguments)
    assert status == 1 and "masks its gradients" in errors.splitlines()[-1]
    assert "% [" in out and not re.search(r"\] +holds", out)


def test_the_commands_to_try_next_are_ones_that_parse(audited, folder, command):
    lines = [line for line in audited[1].splitlines() if line.startswith("  pointprobe ")]
    assert any("train net.py:net" in line for line in lines)
    assert any("train robust --data clouds.npz --out" in line for line in lines)
    for line in lines:
        assert "clouds.npz" in line and command(*shlex.split(line)[1:], "--help")[0] == 0


def test_two_audits_are_compared_threat_by_threat(audited):
    before, after = (pp.load_run(audited[0] / "run") for _ in range(2))
    after.clouds.loc[after.clouds["attack"] == "fewest-added", ["correct", "noise_correct"]] = True
    rows = Comparison(before, after).overall.set_index("under")
    assert rows.loc["added", ["before", "after", "gained"]].tolist() == [0, 0.75, 3]
    assert rows.loc[["linf", "stray"], "change"].tolist() == [0, 0]


def test_two_audits_are_compared_by_the_smallest_attack_on_each_cloud(audited):
    before, after = (pp.load_run(audited[0] / "run") for _ in range(2))
    after.clouds["linf"] *= np.where(after.clouds["cloud"] == 0, 1.01, 1.2)
    comparison = Comparison(before, after)
    rows = comparison.smallest.set_index("under")
    assert rows.loc["linf", ["before", "after"]].tolist() == pytest.approx([0.03, 0.036], rel=0.02)
    assert rows.loc["linf", ["gained", "lost", "p"]].tolist() == [2, 0, 0.5]
    assert rows.loc["l2", ["gained", "lost"]].tolist() == [0, 0]
    assert "Sensor noise" in str(comparison) and "the threat" not in str(comparison)


def test_the_viewer_and_the_paper_s_table_speak_as_the_scorecard(audited):
    sets = viewer_data(pp.load_run(audited[0] / "run"))["sets"]
    assert "3 of 4 fooled: Added points, the least that fools it" in [own["title"] for own in sets]
    assert sets[-1]["examples"][0]["views"][1]["caption"] == "Attacked (linf 0.01)"
    table = pd.read_csv(audited[0] / "run" / "paper" / "audit.csv", index_col="Threat").iloc[:, 0]
    assert table[["Clean clouds", "Points moved 4% of the radius along each axis"]].tolist() == [
        75,
        25,
    ]


def test_a_reference_is_measured_on_the_same_clouds(pointnet, shapes, monkeypatch):
    monkeypatch.setattr("pointprobe.studies.audit.BENCHMARKS", ["add-global"])
    monkeypatch.setattr("pointprobe.studies.audit._REFERENCES", ["pointnet"])
    data = shapes.select(slice(1))
    same = pp.adapt(lambda x: pointnet(x), class_names=pp.adapt(pointnet).interface.class_names)
    report = pp.audit(same, data, name="own", check=False)
    table = report.scorecard.pivot_table("accuracy", "threat", "model")
    assert len(table) == 8 and table["pointnet"].isna().tolist() == [
        t == "transfer" for t in table.index
    ]
    assert table.dropna()["own"].equals(table.dropna()["pointnet"])
    assert set(report.smallest_budgets["model"]) == {"own"}

    settings = {"seed": 0, "check": False, "device": "cpu", "tell": print}
    for model, clouds in [("pointnet", data), (same, pp.Dataset(data.points))]:
        manifest = audit_experiment("own", ModelSpec(model), clouds, **settings).manifest
        assert list(manifest.models) == ["own"] and "transfer" not in manifest.audit.threats


def test_the_median_s_interval_is_that_of_the_tables():
    """For 100 values, the 95% interval runs from the 40th to the 61st."""
    sizes = pd.Series([0, 0, *(1 + torch.randperm(100)).tolist()])
    assert median(sizes) == (50, 40, 61)
    assert median(pd.Series([1, np.inf, np.inf])) == (np.inf, 0, np.inf)
