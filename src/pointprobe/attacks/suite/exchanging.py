"""The suite's attack on the design of the robust classifier: adding and dropping points at once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...architectures.robust import SPACING, Robust
from ..core.attack import Attack
from ..core.budgets import Points
from ..core.task import Task
from ..engine.iterative import Steps

_MOST_CELLS = 100


class Exchanging(Attack):
    """That network gives each point a mass, and the gradient of a mass says what dropping or adding
    the point would do. The budget is spent on the best changes, a few at a time, and then the worst
    of them are exchanged for better ones. New points start in the cells where they do most harm.
    """

    budget_kinds = (Points,)

    steps: Steps = 30

    def propose(self, task: Task, budget: Points) -> list[Tensor]:
        rows = torch.arange(len(task), device=task.points.device).split(task.batch_size)
        return [cloud for own in rows for cloud in self._search(task.part(own), budget.count)]

    def _search(self, task: Task, count: int) -> list[Tensor]:
        size, stride = task.points.shape[1], -(-count // 10)
        # The cloud, then places for new points. A change is an old one gone or a new one there.
        points = F.pad(task.points, (0, 0, 0, count + stride))
        is_old = torch.arange(points.shape[1], device=points.device) < size
        changed = torch.zeros_like(points[..., 0], dtype=torch.bool)
        least = torch.full_like(points[:, 0, 0], torch.inf)
        best, best_changed = points, changed
        for step in range(self.steps):
            gaps, to_points, to_masses, to_cells = _gradients(task, points, is_old ^ changed)
            is_better = (gaps < least)[:, None]
            least, best = least.minimum(gaps), torch.where(is_better[..., None], points, best)
            best_changed = torch.where(is_better, changed, best_changed)

            left = 1 - step / self.steps
            gains = torch.where(is_old, to_masses, -to_masses)
            is_added = (changed & ~is_old)[..., None]
            points = points - is_added * 0.3 * SPACING * left * F.normalize(to_points, dim=2)
            spent = min(step * stride, count)
            wanted = min(spent + stride, count)
            undone = min(int(0.7 * stride * left), spent)
            worst = gains.masked_fill(~changed, torch.inf).topk(undone, largest=False).indices
            fresh = gains.masked_fill(changed, -torch.inf).topk(wanted - spent + undone).indices
            changed = changed.scatter(1, worst, False).scatter(1, fresh, True)
            changed[:, 0] &= (is_old ^ changed).any(dim=1)  # No cloud is left empty.

            cells = to_cells.flatten(1).topk(min(stride, _MOST_CELLS), largest=False).indices
            places = Robust.centres(cells[:, torch.arange(points.shape[1]) % cells.shape[1]])
            places += SPACING * task.draws.branch(step).uniform(-0.4, 0.4, points.shape[1], 3)
            points = torch.where((is_old | changed)[..., None], points, places)
        return [cloud[kept] for cloud, kept in zip(best, is_old ^ best_changed, strict=True)]


@torch.enable_grad()
def _gradients(task: Task, points: Tensor, is_there: Tensor) -> tuple[Tensor, ...]:
    """The shortfall, and the margin's gradient for the points, their masses and the cells."""
    network = task.classifier.model
    assert isinstance(network, Robust)
    points, masses = points.detach().requires_grad_(), is_there.float().requires_grad_()
    clouds = network.standardised(task.origin.placed(task.origin.with_features(points, False)))
    densities = network.spread(clouds, masses / masses.mean(dim=1, keepdim=True))
    logits = network.classify(densities)
    loss = task.criterion.soft_margin(logits, 0.3).sum()
    to_points, to_masses, to_cells = torch.autograd.grad(loss, [points, masses, densities])
    return task.criterion.shortfall(logits.detach()), to_points, to_masses, to_cells[..., 0]
