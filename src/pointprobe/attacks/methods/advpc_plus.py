"""AdvPC+, our own attack for transfer."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from pydantic import Field, field_validator
from torch import Tensor

from ... import geometry
from ...errors import InputError
from ...models.modes import frozen
from ..core.attack import Attack
from ..core.budgets import PointL2
from ..core.criteria import Criterion
from ..core.judge import Proposal
from ..core.task import Task
from ..engine import fields
from ..engine.context import Context
from ..engine.gradient import GradientAttack
from ..engine.iterative import Steps
from ..engine.views import View
from .advpc import AdvPC, Gamma
from .guide import Surrogate, classifier_for, guide_views, loaded

# Models sample and group fewer points than this badly.
_FEWEST_POINTS = 256
# In logits: how softly the wrong classes compete to be the one aimed at.
_SOFTNESS = 1.0
_SMOOTHED_NEIGHBOURS = 8


class AdvPCPlus(AdvPC):
    """AdvPC+, our own: reshapes a cloud so that other models misread it too.

    It builds on AdvPC (Hamdi et al. 2020), and fools the model on random views of the cloud and
    of its reconstruction. Where their classes match by name, it also fools a ``guide``: a robust
    classifier, which only a change of shape can fool. No filter undoes such a change.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.AdvPCPlus(steps=5)
        >>> attack(model, data.points, data.labels, budget=pp.L2(1.8)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "advpc-plus"
    serves_segmenters = True

    steps: Steps = 20
    rounds: fields.RoundCount = 1
    update: fields.UpdateName = "steepest"
    learning_rate: fields.LearningRate = 9.0
    momentum: fields.Momentum = 0.5
    decay: fields.Decay = True
    keep: fields.Keep = "last"
    gamma: Gamma = 0.5
    view_share: float = Field(default=0.5, gt=0, le=1, description="A view's share of the points.")
    warp: float = Field(
        default=0.1, ge=0, description="How far a view's random linear map is from the identity."
    )
    smoothing: float = Field(
        default=0.3, ge=0, le=1, description="The share of a gradient that goes to neighbours."
    )
    cap: float | None = Field(
        default=4.0,
        ge=1,
        description="No point moves more than this many times an equal share of the budget.",
    )
    guide: Surrogate | None = Field(
        default="robust",
        description="A classifier to fool as well, on the classes whose names it shares; or none.",
    )
    guide_weight: float = Field(
        default=0.5, gt=0, description="The weight of the guide's gradient; the model's is 1."
    )
    finishing_steps: int = Field(
        default=78,
        ge=0,
        description="The most steps on a cloud itself, if the views left it right.",
    )
    ensemble: tuple[Surrogate, ...] = Field(
        default=(), description="More surrogates with the victim's classes: models, or a+b by name."
    )

    @field_validator("ensemble", mode="before")
    @classmethod
    def _split(cls, models: Any) -> Any:
        return models.split("+") if isinstance(models, str) else models

    def inert(self) -> dict[str, str]:
        own = dict.fromkeys(["loss", "kappa"], "on AdvPC+, whose loss is a soft margin")
        if self.guide is None:
            own["guide_weight"] = "without a guide"
        return super().inert() | own

    def helpers(self) -> dict[str, Any]:
        ensemble = {f"ensemble {n}": loaded(model) for n, model in enumerate(self.ensemble, 1)}
        guide = {} if self.guide is None else {"guide": loaded(self.guide)}
        return super().helpers() | ensemble | guide

    def typical_passes(self) -> float:
        return self.steps * (1 + len(self.ensemble)) * self.view_share * (2.5 if self.gamma else 1)

    def adaptive(self) -> "AdvPCPlus":
        return self

    def on_points(self) -> Attack:
        """Only warped views of the whole cloud keep each point's label."""
        whole = {"gamma": 0, "guide": None, "view_share": 1}
        for name, value in whole.items():
            if getattr(self, name) not in (value, type(self).model_fields[name].default):
                raise InputError(f"the {name} of {self.name} does not apply to a segmenter")
        form = super().on_points()
        return form if whole.items() <= dict(self).items() else form.changed(**whole)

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
                    keeps_order=task.classifier.segments,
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
            if self.guide is not None:
                whole = View(
                    partial(self._warped, 10 * len(views), self.warp / 2),
                    self.guide_weight,
                    self.view_loss,
                    normalised=True,
                    thread_safe=True,
                )
                views += stack.enter_context(guide_views(self.guide, task, whole))
            yield views

    def view_loss(self, logits: Tensor, criterion: Criterion, first: Tensor) -> Tensor:
        return criterion.soft_margin(logits, _SOFTNESS)

    def _others(self, task: Task, stack: ExitStack) -> Iterator[Task]:
        victim = task.classifier
        for model in self.ensemble:
            other = classifier_for(model, task)
            names = {own.interface.class_names for own in (victim, other)} - {None}
            if other.class_count(task.data) != victim.class_count(task.data) or len(names) > 1:
                raise InputError("every model of an ensemble needs the victim's classes, in order")
            stack.enter_context(frozen(other.model))
            yield task.against(other)

    def _subset(self, purpose: int, points: Tensor, context: Context) -> Tensor:
        if context.task.classifier.segments:
            return points
        size = points.shape[1]
        count = max(round(self.view_share * size), _FEWEST_POINTS)
        return geometry.gather(points, context.draws.branch(purpose).permutation(size)[:, :count])

    def _warped(self, purpose: int, warp: float, points: Tensor, context: Context) -> Tensor:
        return points + geometry.matmul(points, warp * context.draws.branch(purpose).normal(3, 3))

    def _drawn(self, purpose: int, points: Tensor, context: Context) -> Tensor:
        return self._warped(purpose, self.warp, self._subset(purpose + 1, points, context), context)

    def _rebuilt(self, view: View, purpose: int, points: Tensor, context: Context) -> Tensor:
        rebuilt = view.transform(self._drawn(purpose, points, context), context)
        return self._subset(purpose + 2, rebuilt, context)

    def steer(self, gradient: Tensor, points: Tensor, context: Context) -> Tensor:
        """Neighbours move together, so that the surface bends and does not shed points."""
        if not self.smoothing:
            return gradient
        neighbours = geometry.knn(points, _SMOOTHED_NEIGHBOURS)
        count = neighbours.shape[2]
        places = neighbours.flatten(1)[..., None].expand(-1, -1, 3)
        shares = (gradient / count)[:, :, None].expand(-1, -1, count, -1).flatten(1, 2)
        received = torch.zeros_like(gradient).scatter_add(1, places, shares)
        return (1 - self.smoothing) * gradient + self.smoothing * received

    def confine(self, offsets: Tensor, context: Context) -> Tensor:
        if self.cap is None:
            return offsets
        return PointL2.project(offsets, self.cap * 3**0.5 * context.reach)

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
