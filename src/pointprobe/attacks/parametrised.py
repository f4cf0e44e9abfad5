"""The one loop, over variables from which the attacked cloud is built."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from .base import Proposal, Task
from .budgets import Ball
from .context import Context
from .gradient import GradientAttack
from .loop import Loop
from .losses import Penalty, View


class ParametrisedAttack(GradientAttack):
    """Variables are [B, M, 3], like clouds, and need no budget of their own."""

    def start(self, task: Task, budget: Any) -> Tensor:
        """The first variables."""
        raise NotImplementedError

    def build(self, variables: Tensor, clean: Tensor) -> Tensor:
        """The attacked clouds."""
        raise NotImplementedError

    def size(self, variables: Tensor, start: Tensor, clean: Tensor) -> Tensor | None:
        """The penalty [B], which ``penalty_weight`` weighs and "smallest" measures."""
        return None

    def ball(self, start: Tensor) -> Ball | None:
        """A limit on the change of the variables."""
        return None

    @property
    def is_penalised(self) -> bool:
        return self.penalty_weight is not None

    @property
    def needs_budget(self) -> bool:
        return bool(self.budget_kinds)

    def propose_all(self, task: Task, budgets: Sequence[Any]) -> list[Proposal]:
        def build(variables: Tensor, context: Context) -> Tensor:
            return self.build(variables, task.points[context.rows])

        def size(variables: Tensor, context: Context) -> Any:
            return self.size(variables, context.clean, task.points[context.rows])

        proposals = []
        view = View(build, 1.0, is_reentrant=True, in_context=True)
        penalty = Penalty(size, self.penalty_weight) if self.penalty_weight else None
        for budget in budgets:
            start = self.start(task, budget)
            if not start.shape[1]:
                proposals.append(Proposal(task.points, 0 * task.labels))
                task.advance(len(start))
                continue
            inner = replace(task, points=start)
            ((found, steps),) = Loop(self, inner, [view], [self.ball(start)], penalty).run()
            assert isinstance(found, Tensor)
            proposals.append(Proposal(self.build(found, task.points), steps))
        return proposals
