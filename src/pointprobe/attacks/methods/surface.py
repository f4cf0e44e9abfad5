"""Attacks that move points along or across the surface."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from ... import geometry
from ..core.criteria import Criterion, logit_of, without
from ..core.task import Task
from ..engine import fields
from ..engine.context import Context
from ..engine.gradient import GradientAttack
from ..engine.iterative import Steps
from ..engine.views import View, direct_view
from .knn import Neighbours, NeighbourWeight


def along(vectors: Tensor, normals: Tensor) -> Tensor:
    return (vectors * normals).sum(dim=-1, keepdim=True) * normals


def _clean_normals(context: Context, k: int) -> Tensor:
    return context.per_cloud(lambda cloud: geometry.estimate_normals(cloud[None], k)[0])


class Tsai(GradientAttack):
    """The kNN attack as Tsai et al. (2020) define it. Their budget is ``point-l2=0.1``.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.Tsai(steps=5)
        >>> attack(model, data.points, data.labels, budget=pp.PointL2(0.1)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "tsai"

    steps: Steps = 2500
    rounds: fields.RoundCount = 1
    loss: fields.Loss = "lead"
    kappa: fields.Kappa = 15.0
    learning_rate: fields.LearningRate = 0.001
    keep: fields.Keep = "last"
    penalty: fields.PenaltyName = "chamfer-one-way"
    bisect_penalty: fields.BisectPenalty = False
    full_schedule: fields.FullSchedule = True
    neighbours: Neighbours = 5
    neighbour_weight: NeighbourWeight = 5.0

    def regulariser(self, points: Tensor) -> Tensor:
        spacing = geometry.neighbour_distances(points, self.neighbours).square().mean(dim=2)
        deviation, mean = torch.std_mean(spacing.detach(), dim=1, keepdim=True, correction=0)
        return self.neighbour_weight * (spacing * (spacing >= mean + 1.05 * deviation)).sum(dim=1)

    def confine(self, offsets: Tensor, context: Context) -> Tensor:
        """Every ten steps, what points into the object is moved to the tangent plane."""
        normals = _clean_normals(context, 16)
        inwards = (offsets * normals).sum(dim=2, keepdim=True) < 0
        is_due = context.step[:, None, None] % 10 == 0
        return torch.where(inwards & is_due, offsets - along(offsets, normals), offsets)


class SIAdv(GradientAttack):
    """SI-Adv (Huang et al. 2022), white-box: slides points along the surface.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.SIAdv(steps=5)
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.18)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "si-adv"

    steps: Steps = 50
    rounds: fields.RoundCount = 1
    loss: fields.Loss = "lead"
    kappa: fields.Kappa = 0.0
    update: fields.UpdateName = "normalised"
    learning_rate: fields.LearningRate = 0.007
    keep: fields.Keep = "strongest"

    def steer(self, gradient: Tensor, points: Tensor, context: Context) -> Tensor:
        return gradient - along(gradient, geometry.estimate_normals(points, 20))


class PFAttack(GradientAttack):
    """PF-Attack (He et al. 2023): random halves of the perturbation must be adversarial too.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.PFAttack(steps=5)
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.18)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "pf-attack"

    rounds: fields.RoundCount = 1
    loss: fields.Loss = "cross-entropy"
    penalty: fields.PenaltyName = "chamfer"
    penalty_weight: fields.PenaltyWeight = 10.0
    gap_weight: float = Field(
        default=5.0, ge=0, description="The weight of the squared gap in logits."
    )
    # Its code means to move each point along its own normal, but takes other points' normals.
    direction: Literal["normal", "any"] = Field(
        default="normal", description="How points may move."
    )

    @property
    def has_several_views(self) -> bool:
        return False

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        halves = [
            View(
                partial(_half, first),
                self.gap_weight,
                selects=False,
                thread_safe=True,
                loss=_squared_gap,
            )
            for first in (True, False)
        ]
        yield [direct_view()._replace(loss=self._whole_loss), *halves]

    def _whole_loss(self, logits: Tensor, criterion: Criterion, first: Tensor) -> Tensor:
        gap = _squared_gap(logits, criterion, first)
        return self.view_loss(logits, criterion, first) + self.gap_weight * gap

    def confine(self, offsets: Tensor, context: Context) -> Tensor:
        return offsets if self.direction == "any" else along(offsets, _clean_normals(context, 50))

    def typical_passes(self) -> float:
        return 3 * super().typical_passes()


def _half(first: bool, points: Tensor, context: Context) -> Tensor:
    mask = context.draws.uniform(0, 1, *points.shape[1:]) < 0.5
    return torch.where(mask == first, points, context.clean)


def _squared_gap(logits: Tensor, criterion: Criterion, first: Tensor) -> Tensor:
    labels, targets = criterion.labels, criterion.targets
    rival = without(first, labels).argmax(dim=1) if targets is None else targets
    return (logit_of(logits, labels) - logit_of(logits, rival)).square()
