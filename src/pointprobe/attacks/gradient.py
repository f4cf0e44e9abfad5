"""The settings of the optimisation loop. The papers' attacks are presets of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from pydantic import Field
from torch import Tensor

from ..geometry import Clouds
from .base import Attack, Proposal, Task
from .context import Context
from .loop import Loop
from .losses import PENALTIES, View, direct_view

Keep = Literal["smallest", "strongest", "latest", "last"]
Loss = Literal["margin", "lead", "cross-entropy"]
Update = Literal["adam", "steepest", "normalised"]
PenaltyName = Literal["l2", "chamfer", "chamfer-one-way", "emd"]


class GradientAttack(Attack):
    """By default Adam on a margin loss, projected onto the budget after every step."""

    steps: int = Field(default=200, ge=1)
    rounds: int = Field(default=2, ge=1)  # Each starts afresh, close to the clean cloud.
    random_start: bool = False  # Anywhere in the budget instead.
    loss: Loss = "margin"
    kappa: float = Field(default=30.0, ge=0)
    # "steepest" steps `learning_rate / steps` of the budget, in the budget's own norm.
    # "normalised" steps along the gradient by a root mean square of `learning_rate`.
    update: Update = "adam"
    learning_rate: float = Field(default=0.01, gt=0)
    momentum: float = Field(default=0.0, ge=0)  # Of "steepest".
    decay: bool = False  # Whether the steps shrink evenly to nothing over a round.
    # "latest" is the last successful iterate, and "last" the last one, whatever it achieves.
    keep: Keep = "smallest"
    # Whether an iterate that fools the classifier, but not on every view, counts as a failure.
    needs_every_view: bool = False
    # "forward" lets the offsets leave the budget, and projects a copy inside the loss.
    projection: Literal["step", "forward"] = "step"
    # A soft constraint, which makes the budget optional and is what "smallest" then measures.
    penalty: PenaltyName | None = None
    penalty_weight: float | None = Field(default=None, gt=0)
    smallest_by: Literal["penalty", "budget"] = "penalty"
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

    def steer(self, gradient: Tensor, points: Tensor, context: Context) -> Tensor:
        """The gradient that the update is to follow."""
        return gradient

    def confine(self, offsets: Tensor, context: Context) -> Tensor:
        """The offsets that the attack allows itself, before the budget has its say."""
        return offsets

    @property
    def is_penalised(self) -> bool:
        return self.penalty is not None

    def typical_passes(self) -> float:
        """Rounds that may stop early took about a sixth of their steps on the bundled networks."""
        runs_out = self.full_schedule or self.keep in ("last", "latest")
        return self.rounds * self.steps if runs_out else min(self.steps, self.rounds * 35)

    def adaptive(self) -> Attack:
        # The smallest iterate only just fools the attacker's own draw of a random defence.
        return self.changed(keep="strongest") if self.keep == "smallest" else self

    @property
    def needs_budget(self) -> bool:
        uses_radius = self.shrink_budget or self.random_start or self.update == "steepest"
        return self.penalty is None or uses_radius or self.smallest_by == "budget"

    def propose(self, task: Task, budget: Any) -> Clouds:
        return self.propose_all(task, [budget])[0].points

    def propose_all(self, task: Task, budgets: Sequence[Any]) -> list[Proposal]:
        with self.views(task) as views:
            penalty = PENALTIES[self.penalty] if self.penalty else None
            return Loop(self, task, views, budgets, penalty).run()
