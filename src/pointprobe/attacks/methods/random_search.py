"""Random search, for models whose gradients are missing or misleading."""

import torch
from pydantic import Field
from torch import Tensor

from ... import geometry
from ...randomness import Draws
from ..core.attack import Attack
from ..core.budgets import Ball, Budget, Points
from ..core.task import Task

# A patch holds between these shares of the points that may move.
_SMALLEST_PATCH, _LARGEST_PATCH = 0.01, 0.5


class RandomSearch(Attack):
    """Moves one random patch at a time, if the model's scores agree (Andriushchenko et al. 2020).

    It is the Square Attack with patches for squares. Under a budget of points, it moves added ones.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.RandomSearch(queries=10)
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.18)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "random-search"
    serves_segmenters = True
    budget_kinds = (Ball, Points)

    queries: int = Field(default=1000, ge=1, description="The most clouds to try for each.")

    def typical_passes(self) -> float:
        return self.queries / 4

    def propose(self, task: Task, budget: Budget) -> Tensor:
        if not budget.epsilon:
            return task.points
        draws, points = task.draws, self._start(task, budget)
        gaps = task.shortfall(points)
        radius = task.radius(budget) if isinstance(budget, Ball) else gaps
        for query in range(1, 1 + self.queries):
            if not len(rows := (gaps >= 0).nonzero()[:, 0]):
                break
            tried = self._varied(
                task.points[rows], points[rows], budget, radius[rows], draws[rows].branch(query)
            )
            found = task.shortfall(tried, rows)
            is_better = found < gaps[rows]
            points[rows[is_better]], gaps[rows[is_better]] = tried[is_better], found[is_better]
        return points

    def _start(self, task: Task, budget: Budget) -> Tensor:
        if isinstance(budget, Points):
            twins = task.draws.integers(task.points.shape[1], budget.count)
            return torch.cat([task.points, geometry.gather(task.points, twins)], dim=1)
        return task.points.clone() if task.start is None else task.points + task.start

    def _varied(
        self, clean: Tensor, points: Tensor, budget: Budget, radius: Tensor, draws: Draws
    ) -> Tensor:
        direction = draws.branch(1).normal(1, 3)
        if isinstance(budget, Ball):
            length = radius[:, None, None] * draws.branch(2).uniform(0.2, 2.2, 1, 1)
            move = length * budget.steepest(direction * _patch(clean, draws))
            return clean + budget.project(points - clean + move, radius)
        added = points[:, clean.shape[1] :]
        site = 0.6 * direction + 0.05 * draws.branch(2).normal(*added.shape[1:])
        return torch.cat([clean, torch.where(_patch(added, draws), site, added)], dim=1)


def _patch(points: Tensor, draws: Draws) -> Tensor:
    """[B, N, 1]: true for the points that are nearest to a random one."""
    size = points.shape[1]
    gaps = geometry.lengths(points - geometry.gather(points, draws.integers(size, 1)), 2)
    spread = draws.branch(3).uniform(0, 1, 1, 1) ** 3
    count = size * (_SMALLEST_PATCH + (_LARGEST_PATCH - _SMALLEST_PATCH) * spread)
    return gaps <= gaps.sort(dim=1).values.gather(1, count.long())
