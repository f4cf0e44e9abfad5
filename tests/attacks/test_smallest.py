"""The searches for the smallest budget, on models for which that has a closed form."""

import math

import numpy as np
import pytest
import torch

import pointprobe as pp
from pointprobe.attacks.methods.turning import Turn
from pointprobe.attacks.smallest import FewestAdded, FewestDropped, SmallestMove

LABELS = torch.zeros(4, dtype=torch.long)


def two_classes(margin):
    return torch.stack([margin, torch.zeros_like(margin)], dim=1)


@pytest.fixture
def points():
    return 0.3 * torch.randn(4, 32, 3)


@pytest.mark.parametrize(("budget", "dual"), [(pp.Linf(0.3), 1), (pp.L2(3), 2)], ids=str)
def test_a_linear_model_falls_at_its_distance_from_the_boundary(budget, dual, points):
    weights = torch.randn(32, 3)
    distances = budget.epsilon * torch.tensor([0.02, 0.4, -0.1, 1.5])
    wanted = distances * weights.flatten().norm(dual)
    points += ((wanted - (points * weights).sum((1, 2))) / weights.square().sum())[
        :, None, None
    ] * weights

    def model(x):
        return two_classes((x * weights).sum(dim=(1, 2)))

    result = SmallestMove()(model, points, LABELS, budget=budget)
    found = result.distances[budget.column].float()
    assert result.success.tolist() == [True, True, True, False]
    assert ((found[:2] / distances[:2] - 1.01).abs() < 0.0101).all()
    assert found[2] == 0  # It was wrong already.


def test_the_suite_breaks_what_the_descents_miss_and_a_detached_gradient_hides_nothing(points):
    points[..., 0] += 0.03 - points[..., 0].mean(dim=1, keepdim=True)

    def model(x):
        return two_classes(10 * x[..., 0].mean(dim=1))

    def detached(x):
        return model(x.detach()) - 0.001 * model(x)

    budget = pp.Linf(0.3)
    assert not SmallestMove(steps=1)(model, points, LABELS, budget=budget).success.any()
    for attack, victim in [
        (SmallestMove(steps=1, suite_at=0.04), model),
        (SmallestMove(), detached),
    ]:
        result = attack(victim, points, LABELS, budget=budget)
        assert result.success.all() and result.distances["linf"].max() <= 0.04


def test_only_the_points_that_hold_a_maximum_up_are_dropped(points):
    points[..., 2] = -points[..., 2].abs()
    for row, count in enumerate([1, 3, 7, 12]):
        points[row, :count, 2] = torch.linspace(0.8, 0.9, count)

    def model(x):
        return two_classes(x[..., 2].amax(dim=1) - 0.5)

    result = FewestDropped()(model, points, LABELS, budget=pp.Points(10))
    assert result.success.tolist() == [True, True, True, False]
    assert result.distances["changed_points"].tolist() == [1, 3, 7, 0]


def test_as_few_points_are_added_as_outvote_the_cloud(points):
    def model(x):
        """Each point has a vote of at most 1."""
        return two_classes(x[..., 0].mul(3).tanh().sum(dim=1))

    points[..., 0] = (torch.tensor([0.5, 2.5, 4.5, 15]) / 32).atanh()[:, None] / 3
    result = FewestAdded()(model, points, LABELS, budget=pp.Points(10))
    assert result.success.tolist() == [True, True, True, False]
    assert result.distances["changed_points"].tolist() == [1, 3, 5, 0]


def test_a_turn_is_rigid_within_its_limit_and_finds_what_the_limit_allows(points):
    angles = torch.tensor([10.0, 27, 31, 60]).deg2rad()
    points[:, 0] = torch.stack([angles.cos(), 0 * angles, angles.sin()], dim=1)

    result = Turn(degrees=30)(lambda x: two_classes(x[:, 0, 2]), points, LABELS)
    assert result.success.tolist() == [True, True, False, False]
    for before, after in zip(points.numpy(), result.points.numpy(), strict=True):
        turn = np.linalg.lstsq(before, after, rcond=None)[0]
        assert np.allclose(turn @ turn.T, np.eye(3), atol=1e-5)
        assert (np.trace(turn) - 1) / 2 >= math.cos(math.radians(30)) - 1e-5
