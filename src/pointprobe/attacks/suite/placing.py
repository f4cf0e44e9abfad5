"""The attack from which the standard suite's stages for adding points are made."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from ... import geometry
from ..core.budgets import PointL2, Points
from ..core.judge import Proposal
from ..core.task import Task
from ..engine.context import Context
from ..engine.views import View
from .descent import Descent


class Placing(Descent):
    """Adds the budget's number of points, and moves those alone.

    They start around the points with the longest gradients. No penalty holds them near the
    surface, as the budget only counts them.
    """

    budget_kinds = (Points,)

    reach: float = Field(gt=0, description="How far each may move: the budget of the steps.")
    scatter: float = Field(gt=0, description="The standard deviation of its start.")

    def propose_all(self, task: Task, budgets: Sequence[Any]) -> list[Proposal]:
        return [self._placed(task, budget.count) for budget in budgets]

    def _placed(self, task: Task, count: int) -> Proposal:
        if not count:
            return Proposal(task.points, torch.zeros_like(task.positions))

        def joined(added: Tensor, context: Context) -> Tensor:
            return torch.cat([task.points[context.rows], added], dim=1)

        lengths = task.gradient(task.points, margin=True).norm(dim=2)
        order = lengths.argsort(dim=1, descending=True, stable=True)
        start = geometry.gather(task.points, order[:, torch.arange(count) % order.shape[1]])
        start = start + self.scatter * task.draws.branch(-1).normal(count, 3)
        inner = replace(task, points=start, needs_gradient=False)
        (found,) = self.search(inner, [PointL2(self.reach)], [View(joined, thread_safe=True)], None)
        assert isinstance(found.points, Tensor)
        return found._replace(points=torch.cat([task.points, found.points], dim=1))

    def steer(self, gradient: Tensor, points: Tensor, context: Context) -> Tensor:
        """A point that the model ignores, as behind a max-pool, wanders until it has a say."""
        size = gradient.abs().mean(dim=(1, 2), keepdim=True).clamp(min=1e-12)
        noise = size * context.draws.branch(3).normal(*points.shape[1:])
        return torch.where(gradient.any(dim=2, keepdim=True), gradient, noise)
