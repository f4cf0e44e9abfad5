"""What every registered attack promises."""

import copy
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

import pointprobe as pp
from pointprobe.attacks import ATTACKS, Attack
from pointprobe.attacks.suite import stages, standard

BUDGETS = [pp.Linf(0.03), pp.L2(0.3), pp.PointL2(0.04), pp.Points(12)]
SHORT = {"steps": 4, "rounds": 2, "samples": 3, "draws": 6, "candidates": 4, "points": 16}
SHORT |= {"finishing_steps": 3, "queries": 6}


def fewer(attack, most):
    return {
        k: min(v, getattr(attack, k)) for k, v in most.items() if k in type(attack).model_fields
    }


def shortened(name, **most):
    return ATTACKS[name](**fewer(ATTACKS[name](), most))


@pytest.fixture(params=ATTACKS)
def attack(request, learned, monkeypatch):
    def briefly(listing):
        return lambda *given: [
            s._replace(attack=s.attack.changed(**fewer(s.attack, SHORT))) for s in listing(*given)
        ]

    for name in ("stages", "averaging_stages"):
        monkeypatch.setattr(stages, name, briefly(getattr(stages, name)))
    monkeypatch.setattr(standard, "_TEST_QUERIES", 2)
    monkeypatch.setattr(standard, "_QUERIES", 2)
    monkeypatch.setattr(standard, "_OUTDONE", 1e9)  # Such brief stages are easily outdone.
    return shortened(request.param, **SHORT).changed(**learned(request.param))


def suited(attack, *budgets):
    return attack.budgets_among([*budgets, pp.Points(12)])[0]


def used(clean, points):
    """Each budget's distance, worked out in NumPy."""
    before, after = Counter(map(tuple, clean.tolist())), Counter(map(tuple, points.tolist()))
    found = {"changed_points": (before - after).total() + (after - before).total()}
    moves = points.astype(float) - clean if len(points) == len(clean) else np.full((1, 3), np.nan)
    lengths = np.sqrt((moves**2).sum(axis=1))
    return found | {
        "linf": np.abs(moves).max(),
        "l2": np.hypot.reduce(lengths),
        "point_l2": lengths.max(),
    }


def test_the_budget_holds_and_the_verdict_survives_saving(attack, small, shapes, tmp_path):
    x, y, budgets = shapes.points[:3], shapes.labels[:3], attack.budgets_among(BUDGETS)
    for budget, result in zip(budgets, attack.sweep(small, x, y, budgets=budgets), strict=True):
        np.savez(tmp_path / "clouds.npz", *result.points)
        saved = list(np.load(tmp_path / "clouds.npz").values())
        measured = pd.DataFrame(map(used, x.numpy(), saved))
        assert saved[0].dtype == np.float32
        # A failure that keeps its smallest iterate is the clean cloud.
        assert measured["changed_points"].any() or attack.keep == "smallest"
        assert budget is None or measured[budget.column].max() <= budget.epsilon
        for name in measured:
            np.testing.assert_allclose(result.distances[name], measured[name])
        alone = torch.cat([small(torch.from_numpy(cloud[None])) for cloud in saved]).argmax(1)
        assert torch.equal(result.predictions, alone)
        assert torch.equal(result.success, alone != y)


# The isometries' own sampler is a random search, and so is their control.
@pytest.mark.parametrize(
    "name", [name for name in ATTACKS if name not in ("noise", "lg-gan", "tsi", "ctri")]
)
def test_it_beats_its_random_control_on_a_trained_model(name, pointnet, small, learned):
    data = pp.load_data("shapes", limit=10, points=192)
    # The first was trained on PointNet, and the small model withstands the loss of 60 points.
    model = pointnet if name in ("learned-ae", "saliency", "occlusion") else small
    steps = 150 if name == "tsai" else 25
    rounds = 1 if name in ("cw", "geoa3", "hit-adv", "add-points-hausdorff") else 2
    attack = shortened(name, steps=steps, rounds=rounds, samples=5, points=192)
    attack = attack.changed(**learned(name))
    budget = suited(attack, pp.Linf(0.1)) if name != "si-adv-query" else pp.Linf(0.3)
    budget = pp.Points(60) if isinstance(budget, pp.Points) else budget
    row = pp.evaluate(model, data, attacks=[attack], budgets=[budget]).summary.iloc[0]
    assert row["success_count"] > row["noise_success_count"]


def test_lg_gan_beats_its_random_control_on_a_smaller_trained_model(tmp_path):
    """It takes minutes to learn anything about PointNet."""

    class Moments(torch.nn.Linear):
        def forward(self, points):
            return super().forward(30 * torch.cat([points.mean(1), points.std(1)], dim=1))

    classes = ["airplane", "bottle", "table"]
    train, test = (
        pp.load_data("shapes", s, 24, points=64, classes=classes) for s in ("train", "test")
    )
    model = pp.train(
        Moments(6, 40),
        train,
        tmp_path / "m.safetensors",
        settings={"learning_rate": 0.05, "epochs": 60},
    )
    path, settings = tmp_path / "lg.safetensors", {"targets": "+".join(classes), "epochs": 15}
    pp.train("lg-gan", train, path, victim=model, settings=settings)
    attack = ATTACKS["lg-gan"](weights=path)
    row = pp.evaluate(model, test, attacks=[attack], target="table").summary.iloc[0]
    assert row["clean_accuracy"] > 0.8
    assert row["success"] > row["noise_success"] + 0.3
    with pytest.raises(pp.InputError, match="not trained for these targets"):
        attack(model, test.points, test.labels, target=1)


def test_a_cloud_depends_on_the_seed_and_not_on_its_batch(attack, small, shapes):
    def run(points, seed):
        labels, budget = shapes.labels[: len(points)], suited(attack, pp.Linf(0.2))
        return [c.tolist() for c in attack(small, points, labels, budget=budget, seed=seed).points]

    whole = run(shapes.points[:5], seed=3)
    assert run(shapes.points[:2], seed=3) == whole[:2]
    assert run([shapes.points[0, :100], shapes.points[1]], seed=3)[1] == whole[1]
    if attack.name in ("advpc", "noise", "pgd", "ops", "tsi", "add-points"):
        assert run(shapes.points[:5], seed=4) != whole


def test_the_callers_things_are_left_as_found(attack, small, shapes):
    model = copy.deepcopy(small).train().requires_grad_()
    model.shared[0].eval()
    next(model.head.parameters()).requires_grad_(False)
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
    attack(model, points, shapes.labels[:2], budget=suited(attack, pp.L2(1)))
    assert state() == before


def test_the_callers_gradient_mode_makes_no_difference(attack, small, shapes):
    def run():
        x, y = shapes.points[:2] + 0, shapes.labels[:2] + 0
        return torch.cat([*attack(small, x, y, budget=suited(attack, pp.L2(2))).points])

    expected = run()
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert torch.equal(run(), expected)


def test_a_zero_budget_returns_the_clean_clouds_and_a_wrong_kind_is_refused(attack, small, shapes):
    x, y = shapes.points[:2], shapes.labels[:2]
    for budget in (pp.L2(0), pp.Points(0)):
        if isinstance(budget, attack.budget_kinds):
            assert torch.equal(attack(small, x, y, budget=budget).points, x)
        else:
            with pytest.raises(pp.InputError, match="budget"):
                attack(small, x, y, budget=budget)


def test_a_sweep_gives_what_each_budget_gives_alone(attack, small, shapes):
    x, y = shapes.points[:2], shapes.labels[:2]
    budgets = attack.budgets_among(
        [pp.Linf(0.5), pp.L2(0.6), pp.Linf(0.015), pp.Points(3), pp.Points(9)]
    )
    for budget, result in zip(budgets, attack.sweep(small, x, y, budgets=budgets), strict=True):
        alone = attack(small, x, y, budget=budget)
        assert torch.equal(torch.cat([*result.points]), torch.cat([*alone.points]))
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
