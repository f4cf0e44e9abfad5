"""The quick attack on the robust classifier, which takes every kind of budget in one batch.

The gradient with respect to the density says where a point would do most harm, and that with
respect to its mass how much it would be missed. So points jump to the best places in one step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..architectures.robust import SPACING, Robust
from ..attacks import Budget
from ..attacks.core.budgets import Ball
from .recipe import uniform


class Threat(NamedTuple):
    budget: Budget
    rows: slice
    limits: Tensor  # The budget of each of those rows, in the common frame.


@torch.enable_grad()
def density_attack(
    network: Robust, clean: Tensor, labels: Tensor, threats: Sequence[Threat], steps: int
) -> Tensor:
    """Attacked versions of ``clean`` [B, N, 3 + F]. Features stay with their points."""
    clouds = clean.clone()
    for _ in range(steps):
        to_points, to_masses, to_cells = _gradients(network, clouds, labels)
        for budget, rows, limits in threats:
            points, start = clouds[rows, :, :3], clean[rows, :, :3]
            if isinstance(budget, Ball):
                limits = limits.to(points)
                move = steps**-0.4 * limits[:, None, None] * budget.steepest(to_points[rows])
                points.copy_(start + budget.project(points - start + move, limits))
            else:  # A point that moves is one dropped and one added.
                count = min(int(budget.epsilon) // (2 * steps), points.shape[1])
                missed = to_masses[rows].topk(count, largest=False).indices
                places = network.centres(to_cells[rows].flatten(1).topk(count).indices)
                places = places + 0.4 * SPACING * uniform(points, *places.shape)
                points.scatter_(1, missed[..., None].expand_as(places), places)
    return clouds


def _gradients(network: Robust, clouds: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of the wrong classes' lead, with respect to the points, their masses and the density."""
    clouds = clouds.detach().requires_grad_()
    masses = torch.ones_like(clouds[..., 0]).requires_grad_()
    densities = network.spread(clouds, masses)
    logits, labels = network.classify(densities), labels[:, None]
    lead = logits.scatter(1, labels, -1e9).logsumexp(dim=1) - logits.gather(1, labels)[:, 0]
    to_clouds, to_masses, to_cells = torch.autograd.grad(lead.sum(), [clouds, masses, densities])
    return to_clouds[..., :3], to_masses, to_cells[..., 0]
