import numpy as np
import pytest
import torch

import pointprobe as pp
from pointprobe.attacks.budgets import BUDGETS, parse_budget
from pointprobe.attacks.noise import noise_control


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


@pytest.mark.parametrize("kind", BUDGETS.values())
@pytest.mark.parametrize("epsilon", [0, 1e-7, 1e-3, 0.18, 7])
@pytest.mark.parametrize("size", [1, 50_000])
def test_an_enforced_budget_holds_after_rounding_and_then_changes_nothing(kind, epsilon, size):
    budget, clean = kind(epsilon), torch.rand(3, size, 3)
    points = budget.enforce(clean, clean + 30 * torch.randn_like(clean))
    used = budget.distance(points.double(), clean.double())
    assert epsilon * 0.999 - 1e-4 <= used.min() <= used.max() <= epsilon
    assert torch.equal(budget.enforce(clean, points), points)


@pytest.mark.parametrize("kind", BUDGETS.values())
def test_noise_fills_the_budget(kind):
    noise = kind(0.3).noise(2000, np.random.default_rng(0))[None]
    assert kind.distance(noise, 0 * noise).item() == pytest.approx(0.3, rel=0.01)
    assert noise.mean().abs() < 0.05 * noise.std()


def test_the_noise_control_has_the_attacks_norms_and_not_its_direction():
    clean = torch.randn(4, 500, 3)
    points = clean + torch.rand(4, 500, 3) * torch.rand(4, 1, 1)
    control = torch.stack(noise_control(clean, points, seed=0))
    for kind in BUDGETS.values():
        torch.testing.assert_close(kind.distance(control, clean), kind.distance(points, clean))
    alignment = torch.cosine_similarity((control - clean).flatten(1), (points - clean).flatten(1))
    assert alignment.abs().max() < 0.1


def test_budgets_are_read_as_they_are_printed():
    assert [parse_budget(str(kind(0.18))) for kind in BUDGETS.values()] == [
        pp.Linf(0.18),
        pp.L2(0.18),
        pp.PointL2(0.18),
    ]


@pytest.mark.parametrize("text", ["linf=-1", "linf=nan", "l2=inf", "l3=1", "linf", "0.18"])
def test_bad_budgets_are_refused(text):
    with pytest.raises(pp.InputError, match="budget"):
        parse_budget(text)
