"""Auto-PGD, which chooses its own step size."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..engine import fields
from ..engine.context import Context
from ..engine.iterative import IterativeAttack
from ..engine.rounds import Rounds
from ..engine.searches import Observation, choose
from ..engine.updates import Update


@dataclass(frozen=True)
class AutoStep(Update):
    """Steepest steps with momentum. At each checkpoint, a search that has stalled halves its step
    and goes back to its best iterate.
    """

    steps: int

    def start(self, context: Context) -> Any:
        x, zeros = context.offsets, torch.zeros_like(context.offsets[:, 0, 0])
        best, due = (x, x, zeros + torch.inf), zeros + max(round(0.22 * self.steps), 1)
        return x, zeros + torch.inf, zeros + 2, best, (due, due, zeros, zeros + torch.inf)

    def __call__(self, memory: Any, seen: Observation, context: Context) -> tuple[Any, Tensor]:
        previous, last_loss, size, (best_x, best_gradient, best_loss), checkpoint = memory
        due, interval, gains, loss_to_beat = checkpoint
        x, gradient, is_best = context.offsets, seen.gradient, seen.loss < best_loss
        best_x, best_gradient = choose(is_best, x, best_x), choose(is_best, gradient, best_gradient)
        best_loss = best_loss.minimum(seen.loss)
        gains = gains + ((seen.loss < last_loss) & (context.step > 0))

        is_due = context.step == due
        halves = is_due & ((gains < 0.75 * interval) | (best_loss >= loss_to_beat))
        size = torch.where(halves, size / 2, size)
        x, gradient = choose(halves, best_x, x), choose(halves, best_gradient, gradient)
        shorter = (interval - round(0.03 * self.steps)).clamp(min=max(round(0.06 * self.steps), 1))
        following = due + shorter, shorter, 0 * gains, best_loss.masked_fill(halves, torch.inf)
        now = due, interval, gains, loss_to_beat
        checkpoint = tuple(torch.where(is_due, a, b) for a, b in zip(following, now, strict=True))

        ahead = context.project(x - size[:, None, None] * context.steepest(gradient))
        moved = choose(context.step > 0, x + 0.75 * (ahead - x) + 0.25 * (x - previous), ahead)
        return (x, seen.loss, size, (best_x, best_gradient, best_loss), checkpoint), moved


class APGD(IterativeAttack):
    """Auto-PGD on the cross-entropy (Croce and Hein 2020), which needs no step size.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.APGD(steps=20)
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.04)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "apgd"
    serves_segmenters = True

    rounds: fields.RoundCount = 1

    def update_rule(self) -> Update:
        return AutoStep(self.steps)

    def round_rule(self) -> Rounds:
        return Rounds(self.rounds, random_start=True)
