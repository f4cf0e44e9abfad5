"""The built-in measures against naive twins, and the user's own from Python and the shell."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist

import pointprobe as pp
from pointprobe.pipeline import visibility
from pointprobe.pipeline.measures import named_measures

pytestmark = pytest.mark.usefixtures("no_page")


def neighbours(points, k):
    return cdist(points, points).argsort(axis=1, kind="stable")[:, 1 : k + 1]


def normals_of(points):
    patches = points[cdist(points, points).argsort(axis=1)[:, :16]]
    return np.array([np.linalg.svd(patch - patch.mean(axis=0))[2][2] for patch in patches])


def curvatures(points, normals, k):
    return np.array(
        [
            np.mean([abs(normal @ (q - p)) / np.linalg.norm(q - p) for q in points[near]])
            for p, normal, near in zip(points, normals, neighbours(points, k), strict=True)
        ]
    )


def naive_curvature(attacked, clean):
    normals, nearest = normals_of(clean), cdist(attacked, clean).argmin(axis=1)
    change = curvatures(attacked, normals[nearest], 16) - curvatures(clean, normals, 16)[nearest]
    return np.mean(change**2)


def naive_spread(attacked, clean):
    after, before = (
        curvatures(points, normals_of(clean), 4)[neighbours(points, 4)].std(axis=1, ddof=1)
        for points in (attacked, clean)
    )
    return np.linalg.norm(after - before)


def naive_knn_distance(points):
    spacing = np.sort(cdist(points, points, "sqeuclidean"), axis=1)[:, 1:5].mean(axis=1)
    return spacing[spacing > spacing.mean() + 1.05 * spacing.std(ddof=1)].sum() / len(points)


def naive_uniformity(points):
    gaps, centres, terms = cdist(points, points), [0], []
    while len(centres) < int(0.05 * len(points)):
        centres.append(gaps[centres].min(axis=0).argmax())
    for share in 4 * np.array([0.004, 0.006, 0.008, 0.010, 0.012]):
        size, errors = int(len(points) * share), []
        even = np.sqrt(np.pi * share / size)
        for centre in centres:
            inside = np.flatnonzero(gaps[centre] <= np.sqrt(share))[:size].tolist()
            ball = inside + inside[:1] * (size - len(inside))
            spacing = np.sort(gaps[np.ix_(ball, ball)], axis=1)[:, 1:6].mean(axis=1)
            errors += list((spacing - even) ** 2 / even)
        terms.append(np.mean(errors) * (100 * share) ** 2)
    return np.mean(terms)


@pytest.mark.parametrize(
    ("measure", "twin", "arguments"),
    [
        (visibility.curvature, naive_curvature, 2),
        (visibility.curvature_spread, naive_spread, 2),
        (visibility.knn_distance, naive_knn_distance, 1),
        (visibility.uniformity, naive_uniformity, 1),
    ],
)
def test_a_measure_of_visibility_equals_its_naive_twin(measure, twin, arguments):
    clean = torch.nn.functional.normalize(torch.randn(2, 401, 3), dim=2) * torch.tensor([1, 1, 0.4])
    batches = [clean + 0.02 * torch.randn_like(clean), clean][:arguments]
    expected = [twin(*(batch[row].double().numpy() for batch in batches)) for row in range(2)]
    assert measure(*batches).tolist() == pytest.approx(expected, rel=1e-3)


def model(points):
    x = points[..., 0].mean(dim=1)
    return torch.stack([x, -x], dim=1)


class Left(pp.attacks.Attack):
    def propose(self, task, budget):
        return task.points - torch.tensor([budget.epsilon, 0, 0])


def run(measures, **settings):
    points = 0.01 * torch.randn(2, 24, 3, generator=torch.Generator().manual_seed(0))
    points += torch.tensor([0.2, 0.4])[:, None, None] - points.mean(dim=1, keepdim=True)
    settings = {"attacks": [Left()], "budgets": ["linf=0.25"], "check": False} | settings
    data = pp.Dataset(points, [0, 0], class_names=("right", "left"))
    return pp.evaluate(model, data, measures=measures, **settings)


def shift(attacked, clean):
    attacked -= clean  # It may spoil what it is given.
    return attacked[..., 0].mean(dim=1)


def place(points):
    return points[..., 0].mean().item()


def test_a_measure_appears_per_cloud_in_the_summary_and_in_the_tables(tmp_path):
    report = run([shift, place], out=tmp_path, transfer=[model], corruptions=["jitter,severity=1"])
    for found in (report, pp.load_run(tmp_path)):
        assert found.clouds["shift"].tolist() == pytest.approx([-0.25] * 4)
        assert found.clouds["place"].tolist() == pytest.approx([-0.05, 0.15] * 2, abs=1e-6)
        assert found.clouds["success"].tolist() == [True, False] * 2
        assert found.summary["mean_clean_place"].tolist() == pytest.approx([0.3] * 2)
        table = found.paper_tables()["measures"].frame
        assert table["Attack"].tolist() == ["No attack", "Left"]
        assert table["place"].tolist() == pytest.approx([0.3, 0.05], abs=1e-6)
    assert pd.read_csv(tmp_path / "summary.csv")["mean_shift"][0] == pytest.approx(-0.25)


def test_a_finished_run_gains_a_measure_without_attacking_again_and_loses_none(tmp_path):
    run([], out=tmp_path)
    stored = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.npz")}
    assert run({"gap": shift}, out=tmp_path).summary["mean_gap"][0] == pytest.approx(-0.25)
    assert stored == {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.npz")}
    assert run({"gap": lambda a, b: 7}, out=tmp_path).summary["mean_gap"][0] == 7
    with pytest.raises(pp.InputError, match="also has the measure gap"):
        run([], out=tmp_path)


def test_what_needs_a_correspondence_is_empty_without_one():
    row = run(["csd", "emd", "curvature"], attacks=["saliency"], budgets=["points=2"]).summary
    assert row[["mean_csd", "mean_emd", "mean_curvature"]].isna().iloc[0].tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("measures", "message"),
    [
        (["curvatur"], "did you mean 'curvature'"),
        (["knn-distance,k=0"], "k must be a whole number"),
        ([lambda a, b: 1], "name the measure in a dict"),
        ({"l2": shift}, "already a column l2"),
        ([shift, shift], "already a column shift"),
        (
            {"each": lambda a, b: (a - b).norm(dim=2)},
            r"one number a cloud, not the shape \[1, 24\]",
        ),
        ({"broken": lambda a, b: 1 / 0}, "broken failed: ZeroDivisionError"),
        ([3], "a name or a function"),
    ],
)
def test_a_bad_measure_stops_the_run_before_anything_is_written(measures, message, tmp_path):
    with pytest.raises(pp.InputError, match=message):
        run(measures, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_command_line_and_a_study_take_a_function_in_a_file(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text("def far(a, b, times=1): return times * (a - b).abs().max()")
    options = ["--limit", 2, "--points", 64, "--no-check", "--attack", "fgsm", "--out", "run"]
    assert command("evaluate", *options, "--measure", "own.py:far,times=2")[0] == 0
    assert pp.load_run("run").summary["mean_far,times=2"][0] == pytest.approx(0.08, rel=1e-4)
    (saved,) = (tmp_path / "run" / "clouds").iterdir()
    status, out, _ = command("score", saved, "--model", "pointnet", "--measure", "own.py:far")
    assert status == 0
    assert " far" in out
    study = {"attacks": "fgsm", "measures": "own.py:far", "check": False}
    study["data"] = {"limit": 2, "points": 64}
    assert pp.run_study(study, "study").summary["mean_far"][0] == pytest.approx(0.04, rel=1e-4)

    bare = replace(pp.load_data(saved, normalise=False), clean=None)
    assert pp.score(bare, ["pointnet"], measures=["knn-distance"]).summary["mean_knn_distance"][0]
    with pytest.raises(pp.InputError, match="needs the clean clouds"):
        pp.score(bare, ["pointnet"], measures=["curvature"])


def test_a_worker_loads_the_file_again_and_refuses_another(tmp_path):
    (file := tmp_path / "own.py").write_text("def two(a, b): return 2")
    sent, cloud = pickle.dumps(named_measures([f"{file}:two"])["two"]), torch.zeros(4, 3)
    assert pickle.loads(sent).of(cloud, cloud) == 2
    file.write_text("def two(a, b): return 3.0")
    with pytest.raises(pp.InputError, match="not this command's"):
        pickle.loads(sent).of(cloud, cloud)
