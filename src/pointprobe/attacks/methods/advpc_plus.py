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

from ... import geometry
from ...errors import InputError
from ...models import load_model
from ...models.modes import frozen
from ...models.probing import as_classifier
from ..core.criteria import Criterion
from ..core.judge import Proposal
from ..core.task import Task
from ..engine import fields
from ..engine.context import Context
from ..engine.gradient import GradientAttack
from ..engine.iterative import Steps
from ..engine.views import View
from .advpc import AdvPC, Gamma

# Models sample and group fewer points than this badly.
_FEWEST_POINTS = 256
# In logits: how softly the wrong classes compete to be the one aimed at.
_SOFTNESS = 0.3
_SMOOTHED_NEIGHBOURS = 4


class AdvPCPlus(AdvPC):
    """AdvPC+, our own: fools random views of the cloud and of its reconstruction.

    It builds on AdvPC (Hamdi et al. 2020), and leaves no point stranded far from the others.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.AdvPCPlus(steps=5)
        >>> attack(model, data.points, data.labels, budget=pp.L2(1.8)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "advpc-plus"

    steps: Steps = 60
    rounds: fields.RoundCount = 1
    update: fields.UpdateName = "steepest"
    learning_rate: fields.LearningRate = 18.0
    momentum: fields.Momentum = 0.95
    decay: fields.Decay = True
    keep: fields.Keep = "last"
    gamma: Gamma = 0.5
    view_share: float = Field(default=0.5, gt=0, le=1, description="A view's share of the points.")
    warp: float = Field(
        default=0.15, ge=0, description="How far a view's random linear map is from the identity."
    )
    smoothing: float = Field(
        default=0.7, ge=0, le=1, description="The share of a gradient that goes to neighbours."
    )
    cohesion: float = Field(
        default=0.08,
        ge=0,
        le=1,
        description="The share of the way that a stranded point and its neighbours close a step.",
    )
    finishing_steps: int = Field(
        default=78,
        ge=0,
        description="The most steps on a cloud itself, if the views left it right.",
    )
    ensemble: tuple[str | Path | Callable[..., Any], ...] = Field(
        default=(), description="More surrogates with the victim's classes: models, or a+b by name."
    )

    @field_validator("ensemble", mode="before")
    @classmethod
    def _split(cls, models: Any) -> Any:
        return models.split("+") if isinstance(models, str) else models

    def inert(self) -> dict[str, str]:
        own = dict.fromkeys(["loss", "kappa"], "on AdvPC+, whose loss is a soft margin")
        return super().inert() | own

    def surrogates(self) -> list[Any]:
        return [model if callable(model) else load_model(model) for model in self.ensemble]

    def helpers(self) -> dict[str, Any]:
        ensemble = {f"ensemble {n}": model for n, model in enumerate(self.surrogates(), 1)}
        return super().helpers() | ensemble

    def typical_passes(self) -> float:
        return self.steps * (1 + len(self.ensemble)) * self.view_share * (2.5 if self.gamma else 1)

    def adaptive(self) -> "AdvPCPlus":
        return self

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        with ExitStack() as stack:
            _, *rebuilt = stack.enter_context(super().views(task))
            views: list[View] = []
            for other in [None, *self._others(task, stack)]:
                drawn = View(
                    partial(self._drawn, 10 * len(views)),
                    1 - self.gamma,
                    normalised=True,
                    keeps_order=False,
                    thread_safe=other is None or other.classifier.capabilities.thread_safe,
                    task=other,
                )
                views += [drawn] + [
                    drawn._replace(
                        transform=partial(self._rebuilt, view, 10 * len(views) + 5),
                        weight=self.gamma,
                        thread_safe=drawn.thread_safe and view.thread_safe,
                    )
                    for view in rebuilt
                ]
            yield views

    def view_loss(self, logits: Tensor, criterion: Criterion, first: Tensor) -> Tensor:
        return criterion.soft_margin(logits, _SOFTNESS)

    def _others(self, task: Task, stack: ExitStack) -> Iterator[Task]:
        victim = task.classifier
        for given, model in zip(self.ensemble, self.surrogates(), strict=True):
            other = as_classifier(model, task.points.shape[1])
            if not callable(given) and other.capabilities.portable:
                other.to(task.points.device)
            names = {own.interface.class_names for own in (victim, other)} - {None}
            if other.class_count(task.data) != victim.class_count(task.data) or len(names) > 1:
                raise InputError("every model of an ensemble needs the victim's classes, in order")
            stack.enter_context(frozen(other.model))
            yield task.against(other)

    def _subset(self, purpose: int, points: Tensor, context: Context) -> Tensor:
        size = points.shape[1]
        count = max(round(self.view_share * size), _FEWEST_POINTS)
        return geometry.gather(points, context.draws.branch(purpose).permutation(size)[:, :count])

    def _drawn(self, purpose: int, points: Tensor, context: Context) -> Tensor:
        change = self.warp * context.draws.branch(purpose).normal(3, 3)
        points = self._subset(purpose + 1, points, context)
        return points + geometry.matmul(points, change)

    def _rebuilt(self, view: View, purpose: int, points: Tensor, context: Context) -> Tensor:
        rebuilt = view.transform(self._drawn(purpose, points, context), context)
        return self._subset(purpose + 2, rebuilt, context)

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
        deviation, mean = torch.std_mean(geometry.widened(spacing), dim=1, keepdim=True)
        limit = (mean + 1.1 * deviation).float()
        has_left = torch.linalg.vector_norm(offsets, dim=2, keepdim=True) > limit
        excess = has_left * (spacing - 0.85 * limit).clamp(min=0) / spacing.clamp(min=1e-12)
        pulls = self.cohesion / 2 * excess[..., None] * towards
        return offsets + pulls.mean(dim=2) - _spread(pulls, neighbours)

    def propose_all(self, task: Task, budgets: Sequence[Any]) -> list[Proposal]:
        proposals = super().propose_all(task, budgets)
        for budget, (points, steps, _) in zip(budgets, proposals, strict=True):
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
            momentum=0.8 if self.finishing_steps > 1 else 0,
            decay=self.finishing_steps > 1,
            keep="strongest",
            low_precision=self.low_precision,
        )


def _spread(values: Tensor, neighbours: Tensor) -> Tensor:
    """Each point's sum of the ``values`` [B, N, k, 3] sent to it as one of ``neighbours``."""
    places = neighbours.flatten(1)[..., None].expand(-1, -1, 3)
    return torch.zeros_like(values[:, :, 0]).scatter_add(1, places, values.flatten(1, 2))
