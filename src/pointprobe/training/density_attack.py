"""The quick attack on the robust classifier, within every kind of budget.

The gradient with respect to the density says where a point would do most harm, and that with
respect to its mass how much it would be missed. So points jump to the best places in one step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..architectures.robust import CELLS, SPACING, Robust
from ..attacks import Budget
from ..attacks.core.budgets import Ball
from .recipe import uniform


class Threat(NamedTuple):
    budget: Budget
    rows: slice
    limits: Tensor  # The budget of each of those rows, in the common frame.


# The most new points that go to one cell in a step.
_MOST_CROWDED = 4


def density_attack(
    network: Robust, clean: Tensor, labels: Tensor, threats: Sequence[Threat], steps: int
) -> Tensor:
    """Attacked versions of ``clean`` [B, N, 3 + F]. Features stay with their points.

    A cloud keeps its size, so a budget of points drops as many as it adds, most of them at random.
    """
    clouds = clean.clone()
    for budget, rows, limits in threats:
        if isinstance(budget, Ball):
            _move(network, clouds[rows], labels[rows], budget, limits.to(clouds), steps)
        else:
            _exchange(network, clouds[rows], labels[rows], int(budget.epsilon), steps + 1)
    return clouds


def _move(
    network: Robust, clouds: Tensor, labels: Tensor, ball: Ball, limits: Tensor, steps: int
) -> None:
    points, start = clouds[..., :3], clouds[..., :3].clone()
    for _ in range(steps):
        to_points, _, _ = _gradients(network, clouds, labels)
        move = steps**-0.4 * limits[:, None, None] * ball.steepest(to_points)
        points.copy_(start + ball.project(points - start + move, limits))


def _exchange(network: Robust, clouds: Tensor, labels: Tensor, count: int, steps: int) -> None:
    """Adds ``count`` points in the places of others, a third of which are the most missed.

    Each cloud crowds its new points differently, or the network would learn to know the pattern.
    """
    order = torch.randperm(clouds.shape[1]).to(clouds.device)
    replaced, kept = order.tensor_split([min(count, len(order) // 2)])
    points, added = clouds[..., :3], 0
    for slots in replaced.tensor_split(steps):
        to_points, to_masses, to_cells = _gradients(network, clouds, labels)
        earlier = replaced[:added]
        points[:, earlier] += 0.4 * SPACING * F.normalize(to_points[:, earlier], dim=2)
        spared = clouds[:, slots[: len(slots) // 3]]
        missed = kept[to_masses[:, kept].topk(spared.shape[1], largest=False).indices]
        clouds.scatter_(1, missed[..., None].expand_as(spared), spared)
        crowding = torch.randint(1, _MOST_CROWDED + 1, (len(clouds), 1))
        ranks = (torch.arange(len(slots)) // crowding % CELLS**3).to(clouds.device)
        cells = to_cells.flatten(1).topk(min(len(slots), CELLS**3)).indices.gather(1, ranks)
        points[:, slots] = network.centres(cells) + 0.4 * SPACING * uniform(points, *cells.shape, 3)
        added += len(slots)


@torch.enable_grad()
def _gradients(network: Robust, clouds: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of the wrong classes' lead, with respect to the points, their masses and the density."""
    clouds = clouds.detach().requires_grad_()
    masses = torch.ones_like(clouds[..., 0]).requires_grad_()
    densities = network.spread(clouds, masses)
    logits, labels = network.classify(densities), labels[:, None]
    lead = logits.scatter(1, labels, -1e9).logsumexp(dim=1) - logits.gather(1, labels)[:, 0]
    to_clouds, to_masses, to_cells = torch.autograd.grad(lead.sum(), [clouds, masses, densities])
    return to_clouds[..., :3], to_masses, to_cells[..., 0]
