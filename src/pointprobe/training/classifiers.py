"""How classifiers are trained: the losses and augmentation of the networks' own papers."""

import math
from dataclasses import replace
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from .. import geometry
from ..attacks import Budget
from ..data import Dataset
from ..data.frames import turned
from ..models import adapt
from .hardening import Hardening
from .recipe import (
    Epochs,
    LearningRate,
    Recipe,
    Share,
    SparseRecipe,
    Step,
    TurnedShare,
    Weight,
    WeightDecay,
    labelled,
    logits_of,
    stacked,
    uniform,
    with_clouds,
)

Smoothing = Annotated[Share, Field(description="The share of a label spread over all classes.")]
AnyHeading = Annotated[bool, Field(description="Turn by any angle, and not by quarter turns.")]
Tilt = Annotated[Weight, Field(description="The deviation, in radians, of a turn about each axis.")]
Shift = Annotated[Weight, Field(description="The most by which a cloud moves along each axis.")]
Jitter = Annotated[Weight, Field(description="The deviation of the noise on each coordinate.")]


class AccuracyRecipe(Recipe):
    def score(self, model: nn.Module, points: Tensor, batch: Dataset) -> Tensor:
        logits = logits_of(adapt(model), points, replace(batch, points=points))
        return logits.argmax(dim=1).cpu() == labelled(batch)[1].cpu()


class ClassifierRecipe(AccuracyRecipe):
    """Cross-entropy on clouds that are turned, stretched, tilted, shifted and jittered."""

    label_smoothing: Smoothing = 0.0
    turned_share: TurnedShare = 2 / 3
    any_heading: AnyHeading = True
    tilt: Tilt = 0.06
    shift: Shift = 0.1
    jitter: Jitter = 0.01

    def inert(self) -> dict[str, str]:
        return {} if self.turned_share else {"any_heading": "with turned_share=0"}

    def loss(self, model: nn.Module, batch: Dataset, step: Step) -> Tensor:
        batch = self._augmented(batch, step.size)
        clean, labels = labelled(batch)
        points = step.hardening.mixed(model, batch) if step.hardening else clean
        logits, penalty = self._logits(model, points, batch)
        return F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing) + penalty

    def withstands(
        self, model: nn.Module, data: Dataset, hardening: Hardening, budget: Budget
    ) -> Tensor:
        with hardening.victim(model) as victim:
            found = [victim.predict(x, data) for x in hardening.watched(victim, data, budget)]
            return (torch.stack(found) == labelled(data)[1].cpu()).all(dim=0)

    def _logits(self, model: Any, points: Tensor, batch: Dataset) -> tuple[Tensor, Tensor | float]:
        """With the architecture's own term of the loss."""
        return logits_of(model, points, batch), 0.0

    def _augmented(self, batch: Dataset, size: int) -> Dataset:
        points, count = stacked(batch), len(batch)
        is_turned = torch.rand(count, 1, 1).to(points) < self.turned_share
        points = torch.where(is_turned, turned(points), points)
        chosen = torch.randperm(points.shape[1])[:size]
        points = points[:, chosen] * 1.25 ** uniform(points, count, 1, 3)
        if self.any_heading and self.turned_share:
            heading = uniform(points, count, 1) * is_turned[:, 0] * math.pi / 4
            points = points @ geometry.rotations(F.pad(heading, (2, 0)))
        if self.tilt:
            points = points @ geometry.rotations(self.tilt * torch.randn(count, 3).clamp(-3, 3)).to(
                points
            )
        points = points + self.shift * uniform(points, count, 1, 3)
        if self.jitter:
            points = points + self.jitter * torch.randn(points.shape).clamp(-5, 5).to(points)
        rows: Any = batch.features, batch.point_labels
        return with_clouds(batch, points, *(None if x is None else x[:, chosen] for x in rows))


class NetworkRecipe(SparseRecipe, ClassifierRecipe):
    """For the built-in classifiers."""

    def _logits(self, model: Any, points: Tensor, batch: Dataset) -> tuple[Tensor, Tensor | float]:
        if points.shape[2] < model.channels:
            points = adapt(model).origin(batch).with_features(points)
        return model.compute_with_penalty(model.standardised(points))


class TransformerRecipe(NetworkRecipe):
    """For PCT, whose attention has no scale of its own.

    Keys that grow as other layers do make each point attend to itself alone, and learning stalls.
    So they start small and learn slowly.
    """

    @torch.no_grad()
    def prepare(self, model: Any) -> None:
        for attention in model.pt_last.attentions:
            attention.k_conv.weight.mul_(0.3)
            attention.after_norm.weight.fill_(0.2)

    def optimisers(self, model: Any) -> list[torch.optim.Optimizer]:
        muon, *others = super().optimisers(model)
        keys = [attention.k_conv.weight for attention in model.pt_last.attentions]
        group = muon.param_groups[0]
        group["params"] = [w for w in group["params"] if not any(w is key for key in keys)]
        muon.add_param_group({"params": keys, "share": 0.1})
        return [muon, *others]


class OwnModelRecipe(ClassifierRecipe):
    """Cautious fine-tuning, which assumes nothing about the layers or the heading."""

    epochs: Epochs = 10
    learning_rate: LearningRate = 5e-4
    weight_decay: WeightDecay = 1e-4
    turned_share: TurnedShare = 0
    tilt: Tilt = 0
    shift: Shift = 0.05
    jitter: Jitter = 0

    def optimisers(self, model: nn.Module) -> list[torch.optim.Optimizer]:
        trainable = [weight for weight in model.parameters() if weight.requires_grad]
        return [torch.optim.AdamW(trainable, weight_decay=self.weight_decay)]
