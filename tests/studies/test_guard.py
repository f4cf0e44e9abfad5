"""Robustness is never overstated, and the guard passes only on evidence."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import pointprobe as pp
from pointprobe.attacks import Attack
from pointprobe.reporting.analysis import with_strongest

pytestmark = pytest.mark.usefixtures("no_page")

NET = """
import torch
def net(points):
    x = points[..., 0].mean(dim=1)
    return 10 * torch.stack([x, -x], dim=1)
def masked(points):
    return net(torch.from_numpy(points.detach().numpy())) - 0.001 * net(points.flip(2))
class Untrained(torch.nn.Linear):
    def __init__(self): super().__init__(3, 2)
    def forward(self, points): return super().forward(points.mean(dim=1))
"""


@pytest.fixture
def evaluate(command, tmp_path, monkeypatch):
    """Ten clouds that no attack within the default budget can break, but that a turn does."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(NET)
    points = np.random.default_rng(0).normal(0, 0.02, (10, 16, 3)) + np.array([0.9, 0, 0])
    points[:, 0], points[:, 1:8, 0] = [-0.98, 0, 0], 0.3
    points[:, 8:, 0] = 0.3
    np.savez("clouds.npz", points=points, labels=[0] * 10, class_names=["right", "left"])
    np.savez("unlabelled.npz", points=points * np.resize([1, -1], 10)[:, None, None])

    def run(options):
        return command(*f"evaluate --model net.py:net --data clouds.npz {options}".split())

    return run


def test_only_the_suite_gives_a_worst_case(evaluate):
    status, out, _ = evaluate("--limit 2 --fail-under 100")
    out = " ".join(out.split())
    assert status == 0 and "(linf=0.04) 100%" in out
    assert "The worst case, found by the standard suite" in out
    for options in ("--attack fgsm", "--limit 2 --target random"):
        out = " ".join(evaluate(options)[1].split())
        assert "orst" not in out and "under these" in out


def test_an_attack_without_a_budget_counts(evaluate):
    status, out, errors = evaluate("--attack noise --attack tsi --fail-under 80")
    assert status == 3
    assert "that fit no budget is 0.0%" in errors
    assert "(no budget) 0%" in " ".join(out.split())


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--attack fgsm --defense sor --no-adaptive", "no attack knew of sor"),
        ("--attack noise --defense sor", "no attack knew of sor"),
        ("--attack fgsm --target left", "targeted attacks alone"),
        ("--attack pgd --model net.py:masked", "masks its gradients"),
        ("--attack fgsm --model net.py:Untrained --data unlabelled.npz", "random weights"),
    ],
)
def test_the_guard_does_not_pass_without_evidence(options, reason, evaluate):
    status, _, errors = evaluate(f"{options} --fail-under 0")
    assert status == 1 and reason in errors.splitlines()[-1]


def test_the_guard_passes_on_a_defence_that_an_attack_knew(evaluate):
    assert evaluate("--attack fgsm --defense sor --fail-under 90")[0] == 0


def test_without_labels_no_accuracy_is_claimed(evaluate):
    out = evaluate("--attack fgsm --model net.py:Untrained --data unlabelled.npz")[1]
    assert "has random weights" in out and "clean clouds right" not in out


@pytest.mark.parametrize("kept", [1, 6, 11, 20.5])
def test_the_guard_refuses_a_table_that_was_cut(kept, evaluate, command, tmp_path):
    evaluate("--attack noise --attack fgsm --out run")
    assert command("report", "run", "--fail-under", 50)[0] == 0
    table = tmp_path / "run" / "per_cloud.csv"
    lines = table.read_text().splitlines(keepends=True)
    table.write_text("".join(lines[: int(kept)]) + lines[-1][: 60 if kept % 1 else 0])
    status, _, errors = command("report", "run", "--fail-under", 50)
    assert status == 1 and "repeat the command" in errors


def test_the_guard_refuses_an_extension_that_was_interrupted(evaluate, command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    evaluate("--attack noise --out run")
    monkeypatch.setattr(pp.attacks.FGSM, "propose_all", interrupt)
    assert evaluate("--attack noise --attack fgsm --out run")[0] == 130
    assert command("report", "run")[0] == 0
    status, _, errors = command("report", "run", "--fail-under", 50)
    assert status == 1 and "has no results" in errors


def by_sign(points):
    x = points[..., 0].mean(dim=1)
    return torch.stack([x, -x], dim=1)


def on_a_line(*places):
    return pp.Dataset(torch.tensor(places)[:, None, None] * torch.eye(3)[:1], [0] * len(places))


class Shift(Attack):
    by: float

    def propose(self, task, budget):
        return task.points + torch.tensor([self.by, 0, 0])


def test_a_control_that_fools_the_model_counts():
    """The attack goes the wrong way, and its control either way."""
    report = pp.evaluate(
        by_sign, on_a_line(*[0.1] * 20), attacks=[Shift(by=0.2)], budgets=["linf=0.3"]
    )
    row = report.summary.iloc[0]
    assert row["success"] == 0 < row["noise_success"] < 1
    assert report.worst_case["robust_accuracy"].item() == pytest.approx(1 - row["noise_success"])


def test_all_the_targets_of_a_cloud_count_against_it_once():
    """Each cloud lies on its class's axis. Only the first is near enough to another: the second."""
    points = torch.eye(3)[[0, 1, 2, 2], None] * 0.9
    points[0, 0, 1] = 0.85
    model = pp.adapt(lambda x: 10 * x.mean(dim=1), output="logits")
    data = pp.Dataset(points, [0, 1, 2, 2], ids=["same"] * 4)
    report = pp.evaluate(model, data, attacks=["3d-adv"], budgets=["linf=0.1"], target="others")
    assert report.summary[["clouds", "success_count"]].to_numpy().tolist() == [[8, 1]]
    assert report.worst_case[["clouds", "robust_accuracy"]].to_numpy().tolist() == [[4, 0.75]]


def test_the_strongest_attack_is_found_among_all_the_budgets_within():
    class Fickle(Attack):
        def propose(self, task, budget):
            return task.points - torch.tensor([0.45 if budget.epsilon == 0.5 else 0, 0, 0])

    attacks, data = [Shift(by=-0.15), Fickle()], on_a_line(0.1, 0.2, 0.3, 0.9)
    report = pp.evaluate(by_sign, data, attacks=attacks, budgets=["l2=0.5", "l2=0.8"])
    assert with_strongest(report)["strongest"].tolist() == ["Fickle", "Fickle"]


def test_nan_outside_the_unit_sphere_is_named(pointnet, shapes):
    def brittle(points):
        return pointnet(points) + 0 * (1.001 - points.norm(dim=2)).sqrt().sum(dim=1, keepdim=True)

    with pytest.raises(pp.InputError, match="returns NaN"):
        pp.evaluate(brittle, shapes.select([0]), attacks=["3d-adv"], budgets=["linf=0.18"])


def test_training_clouds_are_left_out_for_those_weights_alone(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = pp.load_data("shapes", limit=20, points=48, classes=["chair", "table"])
    for row, cloud in enumerate(data.points):
        (folder := tmp_path / "meshes" / data.class_names[data.labels[row]]).mkdir(
            parents=True, exist_ok=True
        )
        np.save(folder / f"{row}.npy", cloud)
    training = "train pointnet --data meshes --points 32 --epochs 1 --out own.safetensors"
    assert command(*training.split())[0] == 0
    given = ["evaluate", "--data", "meshes", "--points", 40, "--attack", "noise", "--no-check"]
    status, _, errors = command(*given, "--model", "own.safetensors", "--out", "own")
    seen = set(pp.load_data("meshes", "train").ids)
    assert (status, len(seen)) == (0, 15) and "15 clouds are left out" in errors
    assert (
        set(pd.read_csv("own/per_cloud.csv", dtype=str)["id"])
        == set(pp.load_data("meshes").ids) - seen
    )

    settings = {"attacks": ["noise"], "check": False}
    assert len(pp.evaluate("pointnet", "meshes", **settings).clouds) == 20
    assert len(pp.evaluate(pp.load_model("own.safetensors"), "meshes", **settings).clouds) == 5
    with pytest.raises(pp.InputError, match="trained on all"):
        pp.evaluate("own.safetensors", pp.load_data("meshes", "train"), **settings)


def test_a_model_in_map_coordinates_sees_them_in_full_precision(tmp_path):
    seen = []

    def model(points):
        seen.append(len(points[0, :, 1].unique()))
        return by_sign((points - points.mean(dim=1, keepdim=True)).float())

    points = np.random.default_rng(0).random((2, 255, 3)) + np.array([5e5, 5.4e6, 300])
    np.savez(tmp_path / "utm.npz", points=points, labels=[0, 1])
    classifier = pp.adapt(model, normalisation="original", probe_points=255)
    data = pp.load_data(tmp_path / "utm.npz")
    seen.clear()
    classifier.predict(data.points, data)
    assert set(seen) == {255}
    single = pp.adapt(
        torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(765, 2)),
        normalisation="original",
        probe_points=255,
    )
    with pytest.raises(pp.InputError, match="too far from zero for float32"):
        single.predict(data.points, replace(data))
