"""The fewest added points that fool the model. They may lie anywhere, as in the standard suite."""

from typing import Any

import torch
from torch import Tensor

from ... import geometry
from ..core.budgets import Points
from ..core.judge import Proposal
from ..core.task import Task
from ..engine.iterative import Steps
from ..methods.adding import AddPoints
from .base import Smallest

# The numbers of points that are tried below the budget.
_COUNTS = (50, 20, 10, 5, 3, 2, 1)
_RATES = (0.3, 0.1, 0.03)


class _Placing(AddPoints):
    """Moves the points ``first`` [B, M, 3] until they fool the model."""

    first: Any = None

    def start(self, task: Task, budget: Points) -> Tensor:
        return super().start(task, budget) if self.first is None else self.first


class FewestAdded(Smallest):
    """Adds many points. After each success, it keeps the most useful and moves them on."""

    name = "fewest-added"
    budget_kinds = (Points,)

    steps: Steps = 30

    def typical_passes(self) -> float:
        return self.steps

    def search(self, task: Task, budget: Points) -> Proposal:
        clouds, steps = list(task.points), torch.zeros_like(task.positions)
        fewest = torch.full_like(steps, budget.count + 1)
        counts = [budget.count, *(count for count in _COUNTS if count < budget.count)]
        # One point is often enough, so it is tried alone first.
        for ladder, rate in ((counts[-1:], _RATES[0]), *((counts, rate) for rate in _RATES)):
            rows = (fewest > counts[-1]).nonzero()[:, 0]
            added: Tensor | None = None
            for count in ladder:
                if not len(rows):
                    break
                part = task.part(rows)
                first = None if added is None else _most_useful(part, added, count)
                points, spent = self._placed(part, first, count, rate)
                steps[rows] += spent + (added is not None)
                fools = part.shortfall(points) < 0
                rows, points = rows[fools], points[fools]
                for row, cloud in zip(rows.tolist(), points, strict=True):
                    if count < fewest[row]:
                        clouds[row], fewest[row] = cloud, count
                added = points[:, task.points.shape[1] :]
        return Proposal(clouds, steps)

    def _placed(
        self, task: Task, first: Tensor | None, count: int, rate: float
    ) -> tuple[Tensor, Tensor]:
        placing = _Placing(
            first=first,
            steps=self.steps,
            rounds=1,
            loss="lead",
            kappa=0.01,
            keep="strongest",
            penalty_weight=None,
            learning_rate=rate,
        )
        (found,) = placing.propose_all(task, [Points(count)])
        return torch.stack(list(found.points)), found.steps


def _most_useful(task: Task, added: Tensor, count: int) -> Tensor:
    gradient = task.gradient(torch.cat([task.points, added], dim=1), margin=True)
    lengths = gradient[:, -added.shape[1] :].norm(dim=2)
    return geometry.gather(added, lengths.argsort(dim=1, descending=True, stable=True)[:, :count])
