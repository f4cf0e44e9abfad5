"""Attacks that move points along or across the surface."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from .. import geometry
from .base import Task
from .context import Context
from .gradient import GradientAttack, Keep, Loss, PenaltyName, Update
from .losses import LOSSES, View, best_other, direct_view, logit_of


def along(vectors: Tensor, normals: Tensor) -> Tensor:
    return (vectors * normals).sum(dim=-1, keepdim=True) * normals


def _clean_normals(context: Context, k: int) -> Tensor:
    return context.per_cloud(lambda cloud: geometry.estimate_normals(cloud[None], k)[0])


class Tsai(GradientAttack):
    """The kNN attack as Tsai et al. (2020) define it. Their budget is ``point-l2=0.1``."""

    name = "tsai"

    steps: int = Field(default=2500, ge=1)
    rounds: int = Field(default=1, ge=1)
    loss: Loss = "lead"
    kappa: float = Field(default=15.0, ge=0)
    learning_rate: float = Field(default=0.001, gt=0)
    keep: Keep = "strongest"
    penalty: PenaltyName | None = "chamfer-one-way"
    bisect_penalty: bool = False
    neighbours: int = Field(default=5, ge=1)
    neighbour_weight: float = Field(default=5.0, ge=0)

    def regulariser(self, points: Tensor) -> Tensor:
        spacing = geometry.neighbour_distances(points, self.neighbours).square().mean(dim=2)
        deviation, mean = torch.std_mean(spacing.detach(), dim=1, keepdim=True, correction=0)
        return self.neighbour_weight * (spacing * (spacing >= mean + 1.05 * deviation)).sum(dim=1)

    def confine(self, offsets: Tensor, context: Context) -> Tensor:
        """Every ten steps, what points into the object is moved to the tangent plane."""
        normals = _clean_normals(context, 16)
        inwards = (offsets * normals).sum(dim=2, keepdim=True) < 0
        is_due = context.searches.step[:, None, None] % 10 == 0
        return torch.where(inwards & is_due, offsets - along(offsets, normals), offsets)


class SIAdv(GradientAttack):
    """SI-Adv (Huang et al. 2022), white-box: slides points along the surface."""

    name = "si-adv"

    steps: int = Field(default=50, ge=1)
    rounds: int = Field(default=1, ge=1)
    loss: Loss = "lead"
    kappa: float = Field(default=0.0, ge=0)
    update: Update = "normalised"
    learning_rate: float = Field(default=0.007, gt=0)
    keep: Keep = "strongest"

    def steer(self, gradient: Tensor, points: Tensor, context: Context) -> Tensor:
        return gradient - along(gradient, geometry.estimate_normals(points, 20))


class PFAttack(GradientAttack):
    """PF-Attack (He et al. 2023): random halves of the perturbation must be adversarial too."""

    name = "pf-attack"

    rounds: int = Field(default=1, ge=1)
    loss: Loss = "cross-entropy"
    penalty: PenaltyName | None = "chamfer"
    penalty_weight: float | None = Field(default=10.0, gt=0)
    gap_weight: float = Field(default=5.0, ge=0)
    # Its code means to move each point along its own normal, but takes other points' normals.
    direction: Literal["normal", "any"] = "normal"

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        halves = [
            View(
                partial(_half, first),
                self.gap_weight,
                in_context=True,
                judged=False,
                is_reentrant=True,
                loss=_squared_gap,
            )
            for first in (True, False)
        ]
        yield [direct_view(1.0)._replace(loss=self._whole_loss), *halves]

    def _whole_loss(
        self, logits: Tensor, labels: Tensor, targets: Tensor | None, direct: Tensor
    ) -> Tensor:
        gap = _squared_gap(logits, labels, targets, direct)
        return LOSSES[self.loss](logits, labels, targets, self.kappa) + self.gap_weight * gap

    def confine(self, offsets: Tensor, context: Context) -> Tensor:
        return offsets if self.direction == "any" else along(offsets, _clean_normals(context, 50))

    def typical_passes(self) -> float:
        return 3 * super().typical_passes()


def _half(first: bool, points: Tensor, context: Context) -> Tensor:
    mask = context.draw(lambda random: random.random(points.shape[1:])) < 0.5
    return torch.where(mask == first, points, context.clean)


def _squared_gap(logits: Tensor, labels: Tensor, targets: Tensor | None, direct: Tensor) -> Tensor:
    rival = best_other(direct, labels)[1] if targets is None else targets
    return (logit_of(logits, labels) - logit_of(logits, rival)).square()
