"""The smallest move of a cloud's points that fools the model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from ... import geometry
from ..core.budgets import Ball
from ..core.criteria import Criterion
from ..core.judge import Proposal
from ..core.task import Task
from ..engine import selection
from ..engine.context import Context
from ..engine.iterative import IterativeAttack, Steps
from ..engine.searches import Observation
from ..engine.updates import Steepest, Update
from ..suite.descent import smoothed
from ..suite.standard import Standard
from .base import Records, Search, Smallest

# All settings were chosen on validation clouds. Until the first success, the radius grows by a
# factor a step. Then it stays a share below the best size, and that share and the steps shrink.
_GROWTH, _FIRST_CUT, _LEAST_SHARE = 1.3, 0.15, 0.01


@dataclass(frozen=True)
class _Shrinking(Update):
    """Steepest steps within a radius of each search's own, which follows its smallest success."""

    steps: int
    first_step: float
    momentum: float

    def start(self, context: Context) -> Any:
        zeros = torch.zeros_like(context.offsets[:, 0, 0])
        return context.size(), zeros, torch.zeros_like(context.offsets)

    def __call__(self, memory: Any, seen: Observation, context: Context) -> tuple[Any, Tensor]:
        radius, began, direction = memory
        searches = context.searches
        limit, has_won = searches.radius.value, searches.kept.rank > 0
        began = torch.where(has_won | (radius >= limit), began, context.step)
        left = 1 - (context.step - began) / (self.steps + 1 - began)

        gain = geometry.widened(context.steepest(seen.gradient) * seen.gradient).sum(dim=(1, 2))
        if_linear = limit * (seen.gap / gain.float().clamp(min=1e-20)).clamp(1 / 200, 1 / 8)
        grown = torch.where(context.step == 0, if_linear.maximum(radius), _GROWTH * radius)
        cut = searches.kept.score * (1 - _LEAST_SHARE - _FIRST_CUT * left)
        radius = torch.where(has_won, cut, grown).minimum(limit)

        own = context.of(searches._replace(radius=searches.radius._replace(value=radius)))
        direction, stepped = Steepest(1, self.momentum)(direction, seen, own)
        share = (_LEAST_SHARE + self.first_step * left)[:, None, None]
        offsets = own.project(context.offsets + share * (stepped - context.offsets))
        return (radius, began, direction), offsets


class _Descent(IterativeAttack):
    # A share of the radius.
    first_step: float
    momentum: float
    # In logits: how softly the wrong classes compete to be the one aimed at.
    softness: float
    # The share of a gradient that is the neighbours' mean.
    smoothing: float = 0

    # Confirming each success in float32 would cost what 16 bits save.
    low_precision: bool = False

    def update_rule(self) -> Update:
        return _Shrinking(self.steps, self.first_step, self.momentum)

    def selection(self) -> selection.Strongest:
        return selection.Smallest()

    def view_loss(self, logits: Tensor, criterion: Criterion, first: Tensor) -> Tensor:
        return criterion.soft_margin(logits, self.softness)

    def steer(self, gradient: Tensor, points: Tensor, context: Context) -> Tensor:
        return smoothed(gradient, context, self.smoothing)


class SmallestMove(Smallest):
    """Descents whose radius shrinks with each success (after Pintor et al. 2021)."""

    name = "smallest-move"

    steps: Steps = 65
    suite_at: float | None = Field(
        default=None,
        gt=0,
        description="The clouds that stand at this size get the standard suite there.",
    )

    def typical_passes(self) -> float:
        return len(self.searches()) * self.steps

    def searches(self) -> list[Search]:
        """One descent can end at twice the size of another, so two that differ are run."""
        descents = [
            _Descent(steps=self.steps, first_step=0.25, momentum=0.7, softness=0.3),
            _Descent(steps=self.steps, first_step=0.5, momentum=0.5, softness=1, smoothing=0.7),
        ]
        return [partial(_descend, descent) for descent in descents]

    def finish(self, records: Records) -> None:
        if self.suite_at is None:
            return
        if not len(rows := (records.sizes > self.suite_at).nonzero()[:, 0]):
            return
        budget, part = type(records.budget)(self.suite_at), records.task.part(rows)
        assert isinstance(budget, Ball)
        (found,) = Standard().propose_all(part, [budget])
        points = budget.enforce(part.points, torch.stack(list(found.points)))
        fell = records.offer(rows, found._replace(points=points), lasting=False)
        assert found.masked is not None
        records.masked[rows] |= found.masked
        if fell.any():
            start = (points - part.points)[fell]
            rest = replace(records.task.part(rows[fell]), start=start)
            records.offer(rows[fell], self.searches()[0](rest, budget))


def _descend(descent: _Descent, task: Task, budget: Ball) -> Proposal:
    return descent.propose_all(task, [budget])[0]
