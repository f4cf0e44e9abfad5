"""AdvPC+, our own attack for transfer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import Field, field_validator
from torch import Tensor

from .. import geometry
from ..errors import InputError
from ..models import adapt, load_model
from ..models.adapter import Adapter
from ..models.devices import move
from ..models.victim import Victim, borrowed
from .advpc import AdvPC
from .base import Proposal, Task
from .budgets import Budget
from .context import Context
from .gradient import GradientAttack, Keep, Update
from .losses import View, logit_of

# Models sample and group fewer points than this badly.
_FEWEST_POINTS = 256
# In logits: how softly the wrong classes compete to be the one aimed at.
_SOFTNESS = 0.3
_SMOOTHED_NEIGHBOURS = 4


class AdvPCPlus(AdvPC):
    """Fools random views of the cloud and of its reconstruction, and strands no point.

    ``ensemble`` holds more surrogates with the victim's classes: models, or names joined by "+".
    """

    name = "advpc-plus"

    steps: int = Field(default=60, ge=1)
    rounds: int = Field(default=1, ge=1)
    update: Update = "steepest"
    learning_rate: float = Field(default=18.0, gt=0)
    momentum: float = Field(default=0.95, ge=0)
    decay: bool = True
    keep: Keep = "last"
    gamma: float = Field(default=0.5, ge=0, le=1)
    # A view has this share of the points, under a random linear map this far from the identity.
    view_share: float = Field(default=0.5, gt=0, le=1)
    warp: float = Field(default=0.15, ge=0)
    # The share of each point's gradient that goes to its neighbours.
    smoothing: float = Field(default=0.7, ge=0, le=1)
    # The share of the way that a stranded point and its neighbours close in a step.
    cohesion: float = Field(default=0.08, ge=0, le=1)
    # For a cloud that the views leave classified rightly, at most this many steps on it alone.
    finishing_steps: int = Field(default=78, ge=0)
    ensemble: tuple[str | Path | Callable[..., Any], ...] = ()

    @field_validator("ensemble", mode="before")
    @classmethod
    def _split(cls, models: Any) -> Any:
        return models.split("+") if isinstance(models, str) else models

    def surrogates(self, points: int | None = None) -> list[Adapter]:
        probe: Any = {"probe_points": points} if points else {}
        return [
            adapt(m, **probe) if callable(m) else move(adapt(load_model(m, **probe)), "auto")
            for m in self.ensemble
        ]

    def check(self, budgets: Sequence[Budget | None]) -> None:
        super().check(budgets)
        self.surrogates()

    def typical_passes(self) -> float:
        return self.steps * (1 + len(self.ensemble)) * self.view_share * (2.5 if self.gamma else 1)

    def adaptive(self) -> "AdvPCPlus":
        return self

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        with ExitStack() as stack:
            _, *rebuilt = stack.enter_context(super().views(task))
            views: list[View] = []
            for victim in [None, *self._others(task, stack)]:
                common = View(
                    partial(self._drawn, 10 * len(views)),
                    1 - self.gamma,
                    is_reentrant=victim is None or victim.is_tuned,
                    in_context=True,
                    loss=_soft_lead,
                    normalised=True,
                    victim=victim,
                )
                views += [common] + [
                    common._replace(
                        transform=partial(self._rebuilt, view.transform, 10 * len(views) + 5),
                        weight=self.gamma,
                        is_reentrant=common.is_reentrant and view.is_reentrant,
                    )
                    for view in rebuilt
                ]
            yield views

    def _others(self, task: Task, stack: ExitStack) -> Iterator[Victim]:
        own = task.victim
        for adapter in self.surrogates(task.points.shape[1]):
            other = stack.enter_context(borrowed(adapter, own.clean, own.frame))
            names = {victim.adapter.interface.class_names for victim in (own, other)} - {None}
            if other.classes() != own.classes() or len(names) > 1:
                raise InputError("every model of an ensemble needs the victim's classes, in order")
            yield other

    def _subset(self, purpose: int, points: Tensor, context: Context) -> Tensor:
        size = points.shape[1]
        count = max(round(self.view_share * size), _FEWEST_POINTS)
        chosen = context.draw(lambda random: random.permutation(size)[:count], purpose)
        return geometry.gather(points, chosen.long())

    def _drawn(self, purpose: int, points: Tensor, context: Context) -> Tensor:
        change = context.draw(lambda random: random.normal(0, self.warp, (3, 3)), purpose)
        points = self._subset(purpose + 1, points, context)
        return points + geometry.each(torch.matmul, points, change)

    def _rebuilt(self, autoencoder: Any, purpose: int, points: Tensor, context: Context) -> Tensor:
        return self._subset(
            purpose + 2, autoencoder(self._drawn(purpose, points, context)), context
        )

    def steer(self, gradient: Tensor, points: Tensor, context: Context) -> Tensor:
        neighbours = geometry.knn(points, _SMOOTHED_NEIGHBOURS)
        shares = gradient[:, :, None].expand(*neighbours.shape, 3) / neighbours.shape[2]
        return (1 - self.smoothing) * gradient + self.smoothing * _spread(shares, neighbours)

    def confine(self, offsets: Tensor, context: Context) -> Tensor:
        """A point that has left the surface and its two neighbours close in on each other.

        Lone points transfer best, but outlier removal drops them; it keeps groups of three.
        """
        if not self.cohesion or offsets.shape[1] < 3:
            return offsets
        points = context.clean + offsets
        neighbours = geometry.knn(points, 3)[..., 1:]
        towards = geometry.gather(points, neighbours) - points[:, :, None]
        spacing = torch.linalg.vector_norm(towards, dim=3).mean(dim=2, keepdim=True)
        limit = geometry.each(lambda own: own.mean() + 1.1 * own.std(), spacing)[:, None, None]
        has_left = torch.linalg.vector_norm(offsets, dim=2, keepdim=True) > limit
        excess = has_left * (spacing - 0.85 * limit).clamp(min=0) / spacing.clamp(min=1e-12)
        pulls = self.cohesion / 2 * excess[..., None] * towards
        return offsets + pulls.mean(dim=2) - _spread(pulls, neighbours)

    def propose_all(self, task: Task, budgets: Sequence[Any]) -> list[Proposal]:
        proposals = super().propose_all(task, budgets)
        for budget, (points, steps) in zip(budgets, proposals, strict=True):
            assert isinstance(points, Tensor)
            (rows,) = (task.shortfall(points) >= 0).nonzero(as_tuple=True)
            if len(rows) and self.finishing_steps:
                rest = replace(task.part(rows), start=points[rows] - task.points[rows])
                (finished,) = self._finisher().propose_all(rest, [budget])
                points[rows] = torch.stack(list(finished.points))
                steps[rows] += finished.steps
        return proposals

    def _finisher(self) -> GradientAttack:
        return GradientAttack(
            steps=self.finishing_steps,
            rounds=1,
            loss="lead",
            kappa=0.5,
            update="steepest",
            learning_rate=0.15 * self.finishing_steps,
            momentum=0.8,
            decay=True,
            keep="strongest",
            low_precision=self.low_precision,
        )


def _soft_lead(logits: Tensor, labels: Tensor, targets: Tensor | None, _: Tensor) -> Tensor:
    """By how much the label leads, or the target trails. It has no floor."""
    chosen = labels if targets is None else targets
    others = (logits / _SOFTNESS).scatter(1, chosen[:, None], -torch.inf)
    lead = logit_of(logits, chosen) - _SOFTNESS * others.logsumexp(dim=1)
    return lead if targets is None else -lead


def _spread(values: Tensor, neighbours: Tensor) -> Tensor:
    """Each point's sum of the ``values`` [B, N, k, 3] sent to it as one of ``neighbours``."""
    places = neighbours.flatten(1)[..., None].expand(-1, -1, 3)
    return torch.zeros_like(values[:, :, 0]).scatter_add(1, places, values.flatten(1, 2))
