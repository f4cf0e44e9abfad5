"""The settings of the optimisation loop. The papers' attacks are presets of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from pydantic import Field
from torch import Tensor

from ..geometry import Clouds
from .base import Attack, Proposal, Task
from .budgets import Budget
from .loop import Loop
from .losses import View, direct_view


class GradientAttack(Attack):
    """Adam on a margin loss, projected onto the budget after every step."""

    steps: int = Field(default=200, ge=1)
    rounds: int = Field(default=2, ge=1)  # Each starts afresh, close to the clean cloud.
    learning_rate: float = Field(default=0.01, gt=0)
    kappa: float = Field(default=30.0, ge=0)
    keep: Literal["smallest", "strongest"] = "smallest"
    # A soft constraint, which makes the budget optional and is what "smallest" then measures.
    penalty: Literal["l2", "chamfer", "emd"] | None = None
    penalty_weight: float | None = Field(default=None, gt=0)
    # Between rounds, bisect each cloud's penalty weight, or the share of the budget that it gets.
    bisect_penalty: bool = True
    shrink_budget: bool = False
    # Each further round of a cloud that has not succeeded multiplies its soft terms by this.
    relaxation: float = Field(default=1.0, gt=0, le=1)
    # Run every step of every round, even where that can no longer usefully change the result.
    full_schedule: bool = False
    # Search the built-in networks in bfloat16 where the processor has it. Verdicts are float32.
    low_precision: bool = True

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        """The versions of a cloud that must fool the classifier. The first is the cloud itself."""
        yield [direct_view(1.0)]

    def regulariser(self, points: Tensor) -> Tensor | None:
        """A further loss [B] that does not involve the classifier."""
        return None

    def adaptive(self) -> Attack:
        # The smallest iterate only just fools the attacker's own draw of a random defence.
        return self.changed(keep="strongest")

    @property
    def needs_budget(self) -> bool:
        return self.penalty is None or self.shrink_budget

    def propose(self, task: Task, budget: Budget) -> Clouds:
        return self.propose_all(task, [budget])[0].points

    def propose_all(self, task: Task, budgets: Sequence[Any]) -> list[Proposal]:
        with self.views(task) as views:
            return Loop(self, task, views, budgets).run()
