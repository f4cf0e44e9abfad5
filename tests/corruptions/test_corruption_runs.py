"""Corruptions in runs, studies and reports."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import pointprobe as pp
from pointprobe.corruptions import CORRUPTIONS
from pointprobe.pipeline.experiment import Observer
from pointprobe.pipeline.guard import shortfall_of

NAMES = ("high", "low")


def height(points):
    z = points[:, :, 2].mean(dim=1)
    return 10 * torch.stack([z, -z], dim=1)


def needs_all_points(points):
    return height(points) if points.shape[1] == 64 else -height(points)


def adapted(function, **interface):
    return pp.adapt(function, layout="bnc", output="logits", class_names=NAMES, **interface)


@pytest.fixture
def data():
    labels = torch.arange(16) % 2
    points = 0.2 * torch.randn(16, 64, 3).clamp(-2, 2)
    points[:, :, 2] += (0.3 - 0.6 * labels)[:, None]
    return pp.Dataset(points, labels, class_names=NAMES)


def test_every_corruption_is_scored_as_it_is_made_and_reported(data):
    chosen = [f"{name},severity=4" for name in CORRUPTIONS]
    report = pp.evaluate(adapted(height), data, corruptions=chosen, seed=3)
    assert report.summary.empty and report.worst_case.empty and not report.sets
    for name, rows in report.corrupted.groupby("corruption"):
        predictions = height(pp.corrupt(data.points, name, 4, seed=3)).argmax(dim=1)
        assert rows["correct"].tolist() == (predictions == data.labels).tolist()
    assert all(name in repr(report) for name in CORRUPTIONS)
    assert "7 of ModelNet-C's 35 sets" in repr(report) and "mCE" not in repr(report)


def test_the_scores_divide_by_the_published_dgcnn(data, tmp_path):
    # Every cloud is of one class, which only a change in the number of points can hide.
    def counts(points):
        return torch.tensor([[1.0, 0] if points.shape[1] == 64 else [0, 1.0]] * len(points))

    high = data.select(data.labels == 0)
    report = pp.evaluate(adapted(counts), high, corruptions="modelnet-c", out=tmp_path, check=False)
    (scores,) = report.corruption_scores.to_dict("records")
    assert scores["mean_error"] == pytest.approx(4 / 7)
    assert scores["mce"] == pytest.approx((1 / 0.248 + 1 / 0.207 + 1 / 0.295 + 1 / 0.275) / 7)
    falls = 1 / 0.174 + 1 / 0.133 + 1 / 0.221 + 1 / 0.201
    assert scores["relative_mce"] == pytest.approx(falls / 7)
    page = (tmp_path / "report.html").read_text()
    for text in (repr(report), page):
        assert "2.270" in text and "published DGCNN" in " ".join(text.split())
    assert "<h2>Attacks" not in page and "viewer-data" not in page
    assert len(pd.read_csv(tmp_path / "corruptions.csv")) == 35
    assert not list(tmp_path.glob("*/*.npz"))
    again = pp.load_run(tmp_path)
    assert repr(again) == repr(report) and again.corruptions.equals(report.corruptions)

    path = tmp_path / "corruptions_per_cloud.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(pp.InputError, match="lost rows"):
        pp.load_run(tmp_path)


def test_without_labels_there_is_no_mce(data):
    report = pp.evaluate(adapted(height), pp.Dataset(data.points[:2]), corruptions="modelnet-c")
    assert report.corruption_scores["mce"].isna().all() and "disagreement" in repr(report)


def test_corruptions_change_nothing_about_the_attacks(data, tmp_path, no_page):
    model = adapted(needs_all_points)
    settings = {"attacks": ["fgsm", "noise"], "budgets": ["linf=0.01"], "out": tmp_path}
    alone = pp.evaluate(model, data, **settings)
    files = sorted(tmp_path.glob("*/*.npz"))
    both = pp.evaluate(model, data, corruptions=["drop-global"], **settings)
    assert sorted(tmp_path.glob("*/*.npz")) == files
    for report in (both, pp.load_run(tmp_path)):
        assert report.corruptions["accuracy"].tolist() == [0] * 5
        assert report.worst_case.equals(alone.worst_case) and shortfall_of(report, 1) is None
        assert report.summary["attack"].tolist() == ["fgsm", "noise"] and len(report.sets) == 2
    with pytest.raises(pp.InputError, match="more results for drop-global at severity=1"):
        pp.evaluate(model, data, **settings)


def test_targets_leave_the_corrupted_clouds_whole(data):
    settings = {"attacks": ["fgsm"], "corruptions": ["jitter,severity=1"], "target": "low"}
    report = pp.evaluate(adapted(height), data, **settings)
    assert (report.summary["clouds"].item(), report.corruptions["clouds"].item()) == (8, 16)


def test_the_model_gets_each_point_with_its_own_features(data):
    seen = []

    def model(points):
        seen.extend(points.detach())
        return height(points)

    data = pp.Dataset(data.points, data.labels, features=torch.rand(16, 64, 1), feature_names="i")
    pp.evaluate(adapted(model, features=["i"]), data, corruptions=["lidar,severity=2"])
    wanted = pp.corrupt(data, "lidar", 2)
    last = torch.cat([wanted.points, wanted.features], dim=2)[-1]
    assert any(torch.equal(cloud, last) for cloud in seen)


def test_an_interrupted_run_goes_on_to_the_same_results(data, tmp_path, no_page):
    def interrupt(_):
        raise KeyboardInterrupt

    model, chosen = adapted(height), ["scale", "lidar,severity=1"]
    pp.evaluate(model, data, corruptions=chosen[:1], out=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        pp.evaluate(
            model, data, corruptions=chosen, out=tmp_path, observer=Observer(figure=interrupt)
        )
    assert "Part of this run has no results" in pp.load_run(tmp_path).doubts[-1]
    resumed = pp.evaluate(model, data, corruptions=chosen, out=tmp_path)
    assert resumed.corrupted.equals(pp.evaluate(model, data, corruptions=chosen).corrupted)


def test_a_cluster_gives_the_local_results(shapes):
    distributed = pytest.importorskip("distributed")
    settings = {"corruptions": ["drop-local,severity=5", "rotate,severity=5"]}
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        there = pp.evaluate("pointnet", shapes, scheduler=cluster.scheduler_address, **settings)
    assert there.corrupted.equals(pp.evaluate("pointnet", shapes, **settings).corrupted)


def test_a_study_gives_each_model_defence_and_seed_its_rows(tmp_path, no_page):
    study = {
        "models": ["pointnet", "dgcnn"],
        "corruptions": "jitter,severity=2",
        "defenses": "sor",
        "seeds": [0, 1],
        "check": False,
        "data": {"limit": 2, "points": 64},
    }
    assert "2 sets of 2 clouds" in pp.estimate_study(study, tmp_path)
    report = pp.run_study(study, tmp_path)
    assert len(report.corruptions.drop_duplicates(["model", "defense", "seed"])) == 8
    assert report.summary.empty and "dgcnn behind sor (seed 1)" in repr(pp.load_run(tmp_path))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["jiter"], "did you mean 'jitter'"),
        (["jitter,severity=6"], "from 1 to 5"),
        (["jitter,level=1"], "unknown corruption setting"),
        (["jitter,severity=1,2"], "takes one setting"),
        (["jitter", "--budget", "l2=1"], "a budget has no effect"),
        (["jitter", "--target", "chair"], "a target has no effect"),
        (["jitter", "--no-adaptive"], "never adaptive"),
        (["jitter", "--fail-under", "50"], "counts attacks"),
    ],
)
def test_what_would_have_no_effect_is_refused(arguments, message, command, tmp_path):
    out = tmp_path / "run"
    status, _, errors = command("evaluate", "--limit", 2, "--out", out, "--corruption", *arguments)
    assert status not in (0, 3) and message in errors and not out.exists()


def y_up(points):
    return (points[..., [0, 2, 1]] * torch.tensor([1, 1, -1])).numpy()


@pytest.fixture(params=["modelnet-c", "modelnet40-c"])
def published(request, tmp_path, data):
    """A benchmark's folder with two sets: one of fewer points, and one upside down and larger."""
    labels, folder = data.labels[:, None].numpy().astype("u1"), tmp_path / request.param
    sets = [y_up(x) for x in (data.points, data.points[:, :40], -3 * data.points)]
    folder.mkdir()
    if request.param == "modelnet-c":
        for stem, points in zip(["clean", "dropout_local_0", "rotate_4"], sets, strict=True):
            with h5py.File(folder / f"{stem}.h5", "w") as file:
                file["data"], file["label"] = points, labels
        return folder, {("drop-local", 1): 1, ("rotate", 5): 0}
    np.save(folder / "label.npy", labels)
    for stem, points in zip(["original", "density_1", "distortion_rbf_inv_5"], sets, strict=True):
        np.save(folder / f"data_{stem}.npy", points.astype(float))
    return folder, {("density-decrease", 1): 1, ("inverse-rbf", 5): 0}


def test_published_sets_are_scored_as_they_are(published, data, tmp_path, no_page):
    (folder, expected), seen = published, []

    def model(points):
        seen.extend(points.detach())
        return torch.nn.functional.pad(height(points), (0, 38), value=-99)

    pp.score(folder, {"own": pp.adapt(model, layout="bnc")}, out=tmp_path / "run")
    found = pp.load_run(tmp_path / "run").corruptions
    assert found.set_index(["corruption", "severity"])["accuracy"].to_dict() == expected
    assert (found["clean_accuracy"] == 1).all()
    assert any(torch.equal(cloud, -3 * data.points[-1]) for cloud in seen)


def test_the_command_scores_a_published_folder_and_names_a_damaged_file(published, command):
    folder, _ = published
    status, out, _ = command("score", folder, "--model", "pointnet")
    assert status == 0 and "2 of ModelNet" in " ".join(out.split())
    assert "give no --up" in command("score", folder, "--model", "pointnet", "--up", "z")[2]
    damaged = max(folder.glob("*_[45].*"))
    damaged.write_bytes(damaged.read_bytes()[:200])
    assert f"cannot read {damaged}" in command("score", folder, "--model", "pointnet")[2]
