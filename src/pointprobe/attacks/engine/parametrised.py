"""The loop, over variables from which the attacked cloud is built."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...errors import InputError
from ..core.budgets import Ball
from ..core.judge import Proposal
from ..core.task import Task
from .context import Context
from .gradient import GradientAttack
from .views import Penalty, View


class ParametrisedAttack(GradientAttack):
    """Variables are [B, M, 3], like clouds, and need no budget of their own.

    Under a budget on moves, the moves that they build shrink as a whole to fit it.
    """

    # Whether ``ball`` limits the variables.
    has_ball: ClassVar[bool] = False

    def start(self, task: Task, budget: Any) -> Tensor:
        """The first variables."""
        raise NotImplementedError

    def build(self, variables: Tensor, clean: Tensor) -> Tensor:
        """The attacked clouds."""
        raise NotImplementedError

    def size(self, variables: Tensor, start: Tensor, clean: Tensor) -> Tensor:
        """The penalty [B], which ``penalty_weight`` weighs and "smallest" measures."""
        raise NotImplementedError

    def ball(self, start: Tensor) -> Ball | None:
        """A limit on the change of the variables."""
        return None

    def inert(self) -> dict[str, str]:
        inert = super().inert() | {"penalty": "here, where the penalty is the attack's own"}
        inert.pop("penalty_weight", None)
        if not self.has_ball:
            bounded = ("random_start", "projection", "shrink_budget", "smallest_by")
            inert |= dict.fromkeys(bounded, "where nothing bounds the variables")
        return inert

    def check(self, budgets: Sequence[Any]) -> None:
        super().check(budgets)
        if not self.has_ball and self.update == "steepest":
            raise InputError(f"{self.label}: nothing bounds the variables, so use another update")
        if not (self.has_ball or self.is_penalised) and self.keep == "smallest":
            raise InputError(f"{self.label}: keep=smallest needs a penalty_weight to measure by")

    @property
    def is_penalised(self) -> bool:
        return self.penalty_weight is not None

    @property
    def needs_budget(self) -> bool:
        return bool(self.budget_kinds)

    def propose_all(self, task: Task, budgets: Sequence[Any]) -> list[Proposal]:
        return [self._propose(task, budget) for budget in budgets]

    def _propose(self, task: Task, budget: Any) -> Proposal:
        radius = task.radius(budget) if isinstance(budget, Ball) else None

        def built(variables: Tensor, rows: Any) -> Tensor:
            points = self.build(variables, clean := task.points[rows])
            if radius is None:
                return points
            share = radius[rows] / budget.distance(points, clean).clamp(min=1e-12)
            return clean + share.clamp(max=1)[:, None, None] * (points - clean)

        def size(variables: Tensor, context: Context) -> Tensor:
            return self.size(variables, context.clean, task.points[context.rows])

        start = self.start(task, budget)
        if not start.shape[1]:
            task.advance(len(task))
            return Proposal(task.points, torch.zeros_like(task.positions))
        penalty = Penalty(size, self.penalty_weight) if self.penalty_weight else None
        # Other variables than the points may rightly have no gradient.
        inner = replace(task, points=start, needs_gradient=False)
        view = View(lambda variables, context: built(variables, context.rows), thread_safe=True)
        (found,) = self.search(inner, [self.ball(start)], [view], penalty)
        assert isinstance(found.points, Tensor)
        return found._replace(points=built(found.points, slice(None)))
