"""The gradient attack from which the standard suite's stages for moving points are made."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from ... import geometry
from ..core.criteria import Criterion
from ..core.task import Task
from ..engine.context import Context
from ..engine.iterative import IterativeAttack
from ..engine.rounds import Rounds
from ..engine.searches import Kept, Observation, Searches, choose
from ..engine.selection import Last, Strongest
from ..engine.stopping import AfterSteps
from ..engine.updates import Update
from ..engine.views import View, direct_view

_NEIGHBOURS = 8
# Models sample and group fewer points than this badly.
_FEWEST_POINTS = 256


class Descent(IterativeAttack):
    """Steps with momentum down the criterion's margin, which shrink evenly to nothing.

    It inherits no default from an attack that users run, so those may change freely.
    """

    steps: int = Field(ge=1, description="The most gradient steps.")
    low_precision: bool = True
    first_step: float = Field(gt=0, description="As a share of the budget.")
    momentum: float = Field(ge=0, description="The share of the last direction to keep.")
    lead: float | None = Field(
        description="Stop once the goal is met by this many logits, and keep the best iterate. "
        "With None, take every step and keep the last."
    )
    softness: float = Field(
        default=0, ge=0, description="Classes within about this many logits share the gradient."
    )
    knee: float = Field(
        default=0,
        ge=0,
        description="A gradient below this multiple of the mean gets a step in proportion to it.",
    )
    smoothing: float = Field(
        default=0, ge=0, le=1, description="The share of a gradient that is the neighbours' mean."
    )
    neighbours: int = Field(default=_NEIGHBOURS, ge=1, description="How many are in that mean.")
    return_every: int = Field(
        default=0, ge=0, description="Go back to the best iterate after every so many steps."
    )
    random_start: bool = Field(default=False, description="Start anywhere in the budget.")
    warp: float = Field(
        default=0,
        ge=0,
        description="Each step sees half of the points, under a random linear map this far from "
        "the identity.",
    )

    def update_rule(self) -> Update:
        return _Step(self)

    def selection(self) -> Strongest:
        return Last() if self.lead is None else Strongest()

    def stop_rule(self) -> AfterSteps:
        return (AfterSteps if self.lead is None else _AtLead)(self.steps - 1)

    def round_rule(self) -> Rounds:
        return Rounds(1, self.random_start)

    def view_loss(self, logits: Tensor, criterion: Criterion, first: Tensor) -> Tensor:
        """The true margin chooses the iterate, while the soft one gives the gradient."""
        if self.softness:
            followed = criterion.soft_margin(logits, self.softness)
        else:
            followed = criterion.margin(logits)
        if self.lead is None:
            return followed
        return criterion.lead_loss(logits.detach(), self.lead) + (followed - followed.detach())

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        warped = View(self._warped, keeps_order=False, thread_safe=True)
        yield [warped if self.warp else direct_view()]

    def _warped(self, points: Tensor, context: Context) -> Tensor:
        size = points.shape[1]
        order = context.draws.branch(1).permutation(size)
        points = geometry.gather(points, order[:, : max(size // 2, _FEWEST_POINTS)])
        return points + geometry.matmul(points, self.warp * context.draws.branch(2).normal(3, 3))

    def steer(self, gradient: Tensor, points: Tensor, context: Context) -> Tensor:
        return smoothed(gradient, context, self.smoothing, self.neighbours)


def smoothed(gradient: Tensor, context: Context, share: float, count: int = _NEIGHBOURS) -> Tensor:
    """Patches that move as one keep their neighbour lists, on which the gradient relies."""
    if not share:
        return gradient
    around = geometry.gather(gradient, context.per_cloud(partial(_neighbours, count))).mean(dim=2)
    return (1 - share) * gradient + share * around


def _neighbours(count: int, cloud: Tensor) -> Tensor:
    return geometry.knn(cloud[None], min(count, len(cloud)))[0]


class _AtLead(AfterSteps):
    def __call__(self, searches: Searches, candidate: Kept, gap: Tensor) -> tuple[Any, Tensor]:
        return (), (searches.step == self.last) | (searches.has_won & (candidate.score == 0))


@dataclass(frozen=True)
class _Step(Update):
    rule: Descent

    def start(self, context: Context) -> Any:
        zeros = torch.zeros_like(context.offsets)
        return zeros, (zeros, zeros, zeros[:, 0, 0] + torch.inf)

    def __call__(self, memory: Any, seen: Observation, context: Context) -> tuple[Any, Tensor]:
        rule, (direction, best) = self.rule, memory
        offsets, gradient = context.offsets, seen.gradient
        if rule.return_every:
            is_best, goes_back = seen.loss < best[2], (context.step + 1) % rule.return_every == 0
            best = (
                choose(is_best, offsets, best[0]),
                choose(is_best, gradient, best[1]),
                best[2].minimum(seen.loss),
            )
            offsets = choose(goes_back, best[0], offsets)
            gradient = choose(goes_back, best[1], gradient)

        direction = rule.momentum * direction + _over_its_mean(gradient)
        if rule.knee:
            # Points that matter little stay put, and so does the model's sampling of them.
            radius = context.searches.radius.value[:, None, None]
            move = context.project(radius / rule.knee * _over_its_mean(direction))
        else:
            move = context.steepest(direction)
        share = rule.first_step * (1 - context.step / rule.steps)
        return (direction, best), offsets - share[:, None, None] * move


def _over_its_mean(values: Tensor) -> Tensor:
    mean = geometry.widened(values).abs().mean(dim=(1, 2), keepdim=True)
    return (values / mean.clamp(min=1e-37)).float()
