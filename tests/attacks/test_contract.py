"""What every registered attack promises."""

import random

import numpy as np
import pytest
import torch

import pointprobe as pp
from pointprobe.attacks import ATTACKS, Attack

BUDGETS = [pp.Linf(0.03), pp.L2(0.3), pp.PointL2(0.04)]


@pytest.fixture(params=ATTACKS)
def attack(request):
    kind = ATTACKS[request.param]
    return kind(steps=8) if "steps" in kind.model_fields else kind()


@pytest.mark.parametrize("budget", BUDGETS, ids=str)
def test_the_budget_holds_and_the_verdict_survives_saving(
    attack, budget, pointnet, shapes, tmp_path
):
    x, y = shapes.points[:4], shapes.labels[:4]
    result = attack(pointnet, x, y, budget=budget)
    np.save(tmp_path / "clouds.npy", result.points)
    saved = np.load(tmp_path / "clouds.npy")

    moves = saved.astype(float) - x.numpy()
    used = {
        "linf": np.abs(moves).max(axis=(1, 2)),
        "l2": np.sqrt((moves**2).sum(axis=(1, 2))),
        "point_l2": np.sqrt((moves**2).sum(axis=2)).max(axis=1),
    }
    assert saved.dtype == np.float32
    assert 0 < used[budget.name.replace("-", "_")].max() <= budget.epsilon
    for name, values in used.items():
        np.testing.assert_allclose(result.distances[name], values)
    alone = torch.cat([pointnet(torch.from_numpy(cloud[None])) for cloud in saved]).argmax(1)
    assert torch.equal(result.predictions, alone)
    assert torch.equal(result.success, alone != y)


def test_a_cloud_depends_on_the_seed_and_not_on_its_batch(attack, pointnet, shapes):
    def run(points, seed):
        return attack(
            pointnet, points, shapes.labels[: len(points)], budget=pp.Linf(0.2), seed=seed
        )

    whole = run(shapes.points[:7], seed=3).points
    assert torch.equal(run(shapes.points[:2], seed=3).points, whole[:2])
    assert not torch.equal(run(shapes.points[:7], seed=4).points, whole)
    ragged = run([shapes.points[0, :100], shapes.points[1]], seed=3).points
    assert ragged[0].shape == (100, 3)
    assert torch.equal(ragged[1], whole[1])


def test_the_callers_things_are_left_as_found(attack, shapes):
    model = pp.load_model("pointnet").train().requires_grad_()
    model.bn1.eval()
    model.fc1.weight.requires_grad_(False)
    points = shapes.points[:2].clone().requires_grad_()

    def state():
        return (
            [module.training for module in model.modules()],
            [(weight.requires_grad, weight.grad) for weight in (points, *model.parameters())],
            [tensor.sum().item() for tensor in (points, *model.state_dict().values())],
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
            torch.get_num_threads(),
        )

    before = state()
    attack(model, points, shapes.labels[:2], budget=pp.L2(1))
    assert state() == before


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_gradient_mode_makes_no_difference(attack, mode, pointnet, shapes):
    def run():
        return attack(
            pointnet, shapes.points[:2] + 0, shapes.labels[:2] + 0, budget=pp.L2(2)
        ).points

    expected = run()
    with mode():
        assert torch.equal(run(), expected)


def test_a_zero_budget_returns_the_clean_clouds(attack, pointnet, shapes):
    result = attack(pointnet, shapes.points[:2], shapes.labels[:2], budget=pp.L2(0))
    assert torch.equal(result.points, shapes.points[:2])


def test_a_sweep_gives_what_each_budget_gives_alone(attack, pointnet, shapes):
    x, y = shapes.points[:3], shapes.labels[:3]
    budgets = [pp.Linf(0.5), pp.L2(0.6), pp.Linf(0.015), pp.Linf(0.04), pp.L2(0.2)]
    for budget, result in zip(budgets, attack.sweep(pointnet, x, y, budgets=budgets), strict=True):
        alone = attack(pointnet, x, y, budget=budget)
        assert torch.equal(result.points, alone.points)
        assert torch.equal(result.steps, alone.steps)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": torch.full((2, 9, 3), torch.nan)}, "cloud 0 contains NaN"),
        ({"points": torch.zeros(0, 9, 3)}, "no clouds"),
        ({"points": torch.zeros(2, 3, 9)}, r"expected \[N, 3\]"),
        ({"labels": [0, 40]}, "label 40 of cloud 1 is out of range"),
        ({"labels": [0]}, "2 clouds but 1 labels"),
        ({"target": -1}, "target -1"),
        ({"budget": 0.1}, "needs a budget"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_refused(change, message, pointnet, shapes):
    given = {"points": shapes.points[:2], "labels": [0, 2], "budget": pp.L2(1)} | change
    with pytest.raises(pp.InputError, match=message):
        pp.attacks.Adv3D()(pointnet, **given)


def test_the_judge_distrusts_an_attack(pointnet, shapes):
    class Cheat(Attack):
        def propose(self, task, budget):
            return task.points.add_(5).double()

    result = Cheat()(pointnet, shapes.points[:2], shapes.labels[:2], budget=pp.Linf(0.01))
    torch.testing.assert_close(result.points, shapes.points[:2] + 0.01)
    assert result.distances["linf"].max() <= 0.01
