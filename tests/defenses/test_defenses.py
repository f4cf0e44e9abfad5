import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

import pointprobe as pp
from pointprobe.defenses import DEFENSES
from pointprobe.defenses.victim import DefendedVictim
from pointprobe.models.victim import borrowed


def shuffle(points):
    return points[:, torch.randperm(points.shape[1])]


@pytest.mark.parametrize("source", [*DEFENSES, shuffle])
def test_a_cloud_is_treated_alike_in_any_batch_and_differently_by_seed(source, shapes):
    defense, state = pp.load_defense(source), torch.get_rng_state()
    cleaned = defense(shapes.points)
    assert cleaned.shape == shapes.points.shape
    assert torch.equal(defense([shapes.points[0, :50], shapes.points[3]])[1], cleaned[3])
    assert not torch.equal(defense(shapes.points, seed=1), cleaned)
    assert torch.equal(torch.get_rng_state(), state)
    assert defense(torch.zeros(1, 1, 3)).shape == (1, 1, 3)


@pytest.mark.parametrize(("k", "alpha", "power"), [(2, 1.1, 1), (2, 1.1, 2), (50, 1.0, 1)])
def test_sor_keeps_the_points_that_a_kd_tree_says(k, alpha, power):
    cloud = torch.randn(400, 3)
    spacing = (cKDTree(cloud).query(cloud, k + 1)[0][:, 1:] ** power).mean(axis=1)
    expected = cloud[spacing < spacing.mean() + alpha * spacing.std()]
    settings = {"k": k, "alpha": alpha, "squared": power == 2}
    assert torch.equal(pp.load_defense("sor,refill=false", **settings)(cloud[None])[0], expected)
    refilled = pp.load_defense("sor", **settings)(cloud[None])[0]
    assert torch.equal(refilled[-len(expected) :], expected)
    assert torch.equal(refilled.unique(dim=0), expected.unique(dim=0))


def test_srs_drops_its_share():
    cleaned = pp.load_defense("srs", drop=0.2)(torch.randn(1, 500, 3))[0]
    assert len(cleaned.unique(dim=0)) == 400


def test_a_step_without_gradients_passes_them_to_the_nearest_point():
    def every_other(points):
        return np.round(points.numpy()[0, ::2], 2)

    every_other.gradient = "nearest"
    points = torch.randn(1, 10, 3, requires_grad=True)
    pp.load_defense(every_other)(points).sum().backward()
    assert points.grad[0, :, 0].tolist() == [1, 0] * 5


def test_the_attack_does_not_see_the_judges_draws(pointnet, shapes):
    srs = pp.load_defense("srs,drop=0.5")
    with borrowed(pointnet, shapes.points) as victim:
        defended = DefendedVictim(victim, srs, seed=0)
        verdict = defended.exact_logits(shapes.points)
        assert torch.equal(verdict, pointnet(srs(shapes.points)))
        assert not torch.equal(verdict, defended.logits(shapes.points, torch.arange(10)))


def test_only_an_adaptive_attack_gets_past_a_defence_that_undoes_the_other():
    def by_sign(points):
        x = points[..., 0].mean(dim=1)
        return torch.stack([x, -x], dim=1)

    def swap(points):
        return points.flip(2)

    data = pp.Dataset(torch.full((2, 8, 3), 0.05), [0, 0])
    report = pp.evaluate(by_sign, data, attacks=["3d-adv"], budgets=["linf=0.1"], defenses=[swap])
    assert report.summary[["defense", "attacker", "success"]].to_numpy().tolist() == [
        ["none", "oblivious", 1],
        ["swap", "oblivious", 0],
        ["swap", "adaptive", 1],
    ]
    assert report.worst_case[["defense", "robust_accuracy"]].to_numpy().tolist() == [
        ["none", 0],
        ["swap", 0],
    ]
