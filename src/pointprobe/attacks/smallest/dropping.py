"""The fewest dropped points that fool the model."""

from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor

from ... import geometry
from ..core.budgets import Points
from ..core.judge import Proposal
from ..core.task import Task, gradient_of, shortfalls
from .base import Smallest

# Each step drops this share of what has gone already, and at least one point.
_PACE = 0.1
_NEIGHBOURS, _SOFTNESS = 7, 0.5


class FewestDropped(Smallest):
    """Drops points by their saliency (Zheng et al. 2019), then puts back those not needed."""

    name = "fewest-dropped"
    budget_kinds = (Points,)

    groups: int = Field(default=16, ge=1, description="In how many groups points are put back.")

    def typical_passes(self) -> float:
        return 80 + self.groups / 2

    def search(self, task: Task, budget: Points) -> Proposal:
        steps = torch.zeros_like(task.positions)
        fewest = steps + min(budget.count, task.points.shape[1] - 1) + 1
        dropped = [steps[:0]] * len(task)
        # Each way of ranking wins on some clouds, by a factor of two or more.
        for away in (_from_centre, _from_neighbours):
            for row, own in _drop(task, away, fewest, steps):
                dropped[row], fewest[row] = own, len(own)
        return Proposal(self._put_back(task, dropped), steps)

    def _put_back(self, task: Task, dropped: list[Tensor]) -> list[Tensor]:
        is_kept = torch.ones_like(task.points[..., 0]).bool()
        for row, own in enumerate(dropped):
            is_kept[row, own] = False
        groups = [own.flip(0).tensor_split(self.groups) for own in dropped]
        for turn in range(self.groups):
            if not (rows := [row for row, own in enumerate(groups) if len(own[turn])]):
                break
            tried = is_kept.clone()
            for row in rows:
                tried[row, groups[row][turn]] = True
            chosen = torch.tensor(rows, device=is_kept.device)
            gaps = shortfalls(task.part(chosen), [task.points[row, tried[row]] for row in rows])
            is_kept[chosen[gaps < 0]] = tried[chosen[gaps < 0]]
        return [cloud[own] for cloud, own in zip(task.points, is_kept, strict=True)]


def _drop(
    task: Task, away: Callable[[Tensor], Tensor], fewest: Tensor, steps: Tensor
) -> list[tuple[int, Tensor]]:
    """The rows that fall to under ``fewest`` dropped points, each with those in their order."""
    rows, gone, found = torch.arange(len(task), device=steps.device), 0, []
    order = torch.arange(task.points.shape[1], device=steps.device).repeat(len(task), 1)
    while len(rows):
        kept = order[rows, gone:].sort(dim=1).values
        points = geometry.gather(task.points[rows], kept)
        gaps, gradient = _gaps_and_gradient(task, points, rows)
        steps[rows] += 1
        found += [(row, order[row, :gone]) for row in rows[gaps < 0].tolist()]
        saliency = (away(points) * gradient).sum(dim=2)
        order[rows, gone:] = kept.gather(1, saliency.argsort(dim=1, descending=True, stable=True))
        gone += max(round(_PACE * gone), 1)
        rows = rows[(gaps >= 0) & (gone < fewest[rows])]
    return found


def _from_centre(points: Tensor) -> Tensor:
    """Dropping a point is much like moving it to the centre."""
    radial = points - points.sort(dim=1).values[:, None, points.shape[1] // 2]
    return radial * radial.norm(dim=2, keepdim=True)


def _from_neighbours(points: Tensor) -> Tensor:
    """It is also much like moving it among its neighbours, which take its place."""
    neighbours = geometry.knn(points, min(_NEIGHBOURS, points.shape[1]))
    return points - geometry.gather(points, neighbours).mean(dim=2)


def _gaps_and_gradient(task: Task, points: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    gaps, gradients = [], []
    for batch, own in task.batches(points, rows):
        batch, criterion = batch.detach().requires_grad_(), task.criterion[own]
        logits = task.logits(batch, own)
        gaps.append(criterion.shortfall(logits.detach()))
        gradients.append(gradient_of(criterion.soft_margin(logits, _SOFTNESS), batch))
    return torch.cat(gaps), torch.cat(gradients)
