"""How classifiers are trained: the losses and augmentation of the networks' own papers."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ..data import Dataset
from ..data.frames import turned
from ..architectures.network import Network
from .recipe import Recipe, Share, Step, labelled, logits_of, subset, uniform


@dataclass(frozen=True)
class ClassifierRecipe(Recipe):
    """Cross-entropy on clouds that are turned, stretched, tilted, shifted and jittered.

    Settings:
        label_smoothing: The share of each label that is spread over all classes.
        any_heading: Whether a turn about the up axis takes any angle, or only quarter turns.
        tilt: The deviation, in radians, of a small rotation about each axis.
        shift: The most by which a cloud is moved along each axis.
        jitter: The deviation of the noise that is added to each coordinate.
    """

    label_smoothing: Share = 0.0
    any_heading: bool = True
    tilt: NonNegativeFloat = 0.06
    shift: NonNegativeFloat = 0.1
    jitter: NonNegativeFloat = 0.01

    def loss(self, model: nn.Module, batch: Dataset, step: Step) -> Tensor:
        points, labels = labelled(batch)
        clean = self._augmented(points, step.size)
        points = step.hardening.mixed(model, clean, batch) if step.hardening else clean
        if isinstance(model, Network):
            logits, penalty = model.compute_with_penalty(points)
        else:
            logits, penalty = logits_of(model, points, clean, batch), 0.0
        return F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing) + penalty

    def _augmented(self, points: Tensor, size: int) -> Tensor:
        count = len(points)
        is_turned = torch.rand(count, 1, 1).to(points) < self.turned_share
        points = subset(torch.where(is_turned, turned(points), points), size)
        points = points * 1.25 ** uniform(points, count, 1, 3)
        if self.any_heading:
            heading = uniform(points, count, 1) * is_turned[:, 0] * math.pi / 4
            points = points @ _rotations(F.pad(heading, (2, 0)))
        if self.tilt:
            points = points @ _rotations(self.tilt * torch.randn(count, 3).clamp(-3, 3).to(points))
        points = points + self.shift * uniform(points, count, 1, 3)
        if self.jitter:
            points = points + self.jitter * torch.randn(points.shape).clamp(-5, 5).to(points)
        return points


@dataclass(frozen=True)
class OwnModelRecipe(ClassifierRecipe):
    """Cautious fine-tuning, which assumes nothing about the layers."""

    unused = ("output_share", "sparse_until")

    def points(self, available: int, progress: float) -> int:
        return available

    def optimisers(self, model: nn.Module) -> list[torch.optim.Optimizer]:
        trainable = [weight for weight in model.parameters() if weight.requires_grad]
        return [torch.optim.AdamW(trainable, weight_decay=self.weight_decay)]


def _rotations(vectors: Tensor) -> Tensor:
    """Matrices [B, 3, 3] that rotate about each of ``vectors`` [B, 3], by its length."""
    axes = torch.eye(3).to(vectors).expand(len(vectors), 3, 3)
    return torch.linalg.matrix_exp(torch.linalg.cross(vectors[:, None], axes))
