import numpy as np
import pytest
import torch

import pointprobe as pp
from pointprobe.attacks import L2, Attack, Linf, PointL2, Points
from pointprobe.attacks.core.budgets import parse_budget
from pointprobe.randomness import Draws

BALLS = [Linf, L2, PointL2]


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        (pp.Linf(3.5), [[3, 3.5, 0], [0, 0, -3.5]]),
        (pp.L2(6.5), [[1.5, 2, 0], [0, 0, -6]]),
        (pp.PointL2(6), [[3, 4, 0], [0, 0, -6]]),
    ],
)
def test_projections_worked_out_on_paper(budget, expected):
    offsets = torch.tensor([[[3.0, 4, 0], [0, 0, -12]]])
    assert budget.project(offsets, torch.tensor([budget.epsilon]))[0].tolist() == expected


@pytest.mark.parametrize("kind", BALLS)
@pytest.mark.parametrize("epsilon", [0, 1e-7, 1e-3, 0.18, 7])
@pytest.mark.parametrize("size", [1, 50_000])
def test_an_enforced_budget_holds_after_rounding_and_then_changes_nothing(kind, epsilon, size):
    budget, clean = kind(epsilon), torch.rand(3, size, 3)
    points = budget.enforce(clean, clean + 30 * torch.randn_like(clean))
    used = budget.distance(points.double(), clean.double())
    assert epsilon * 0.999 - 1e-4 <= used.min() <= used.max() <= epsilon
    assert torch.equal(budget.enforce(clean, points), points)


def controls(clean, points):
    random = np.random.default_rng(0)
    return [Attack().control(*pair, random) for pair in zip(clean, points, strict=True)]


@pytest.mark.parametrize("kind", BALLS)
def test_noise_fills_the_budget(kind):
    noise = kind.noise(Draws.by_position(0, torch.tensor([0])), 2000, torch.tensor([0.3]))
    assert kind.distance(noise, 0 * noise).item() == pytest.approx(0.3, rel=0.01)
    assert noise.mean().abs() < 0.05 * noise.std()


def test_the_noise_control_has_the_attacks_norms_and_not_its_direction():
    clean = torch.randn(4, 500, 3)
    points = clean + torch.rand(4, 500, 3) * torch.rand(4, 1, 1)
    control = torch.stack(controls(clean, points))
    for kind in BALLS:
        torch.testing.assert_close(kind.distance(control, clean), kind.distance(points, clean))
    alignment = torch.cosine_similarity((control - clean).flatten(1), (points - clean).flatten(1))
    assert alignment.abs().max() < 0.1


def test_budgets_are_read_as_they_are_printed():
    assert [parse_budget(str(kind(0.18))) for kind in BALLS] == [
        pp.Linf(0.18),
        pp.L2(0.18),
        pp.PointL2(0.18),
    ]


@pytest.mark.parametrize("text", ["linf=-1", "linf=nan", "l2=inf", "l3=1", "linf", "0.18"])
def test_bad_budgets_are_refused(text):
    with pytest.raises(pp.InputError, match="budget"):
        parse_budget(text)


def test_points_counts_what_was_added_and_dropped():
    clean = torch.randn(1, 9, 3)
    changed = torch.cat([clean[:, 2:], clean[:, 5:6]], dim=1)  # Two dropped, and one repeated.
    assert Points(3).enforce(clean, changed) is changed
    with pytest.raises(ValueError, match="3 points, more than points=2"):
        Points(2).enforce(clean, changed)
    with pytest.raises(ValueError, match="whole"):
        Points(0.5)


def test_the_control_drops_or_adds_as_many_points_as_far_out():
    clean = 9 * torch.eye(3)[None].repeat(1, 20, 1) + torch.randn(1, 60, 3) / 1e4
    (fewer,) = controls(clean, clean[:, :40])
    assert Points.distance(fewer[None], clean).item() == 20
    assert not torch.equal(fewer, clean[0, :40])
    (more,) = controls(clean, torch.cat([clean, clean[:, :5] + 0.1], dim=1))
    assert torch.equal(more[:60], clean[0])
    gaps = torch.cdist(more[60:], clean[0]).amin(dim=1)
    assert gaps.tolist() == pytest.approx([0.03**0.5] * 5, abs=2e-3)
