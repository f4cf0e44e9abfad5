"""How models that label points are trained."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..attacks import Budget
from ..attacks.core.point_criteria import LowerIoU
from ..data import Dataset
from ..data.point_labels import IGNORED
from ..models import adapt
from .classifiers import ClassifierRecipe, OwnModelRecipe
from .hardening import Hardening
from .recipe import SparseRecipe, Step, logits_of, stacked


class SegmenterRecipe(ClassifierRecipe):
    """Cross-entropy on each point, among the parts of its cloud's category if it has one."""

    metric = "mIoU"
    segments = True
    needs_labels = False

    def inert(self) -> dict[str, str]:
        return super().inert() | {"label_smoothing": "on points"}

    def loss(self, model: nn.Module, batch: Dataset, step: Step) -> Tensor:
        batch = self._augmented(batch, step.size)
        points, labels = stacked(batch), _labels(batch)
        if step.hardening:
            mixed = step.hardening.mixed(model, batch)
            points, labels = mixed[..., :-1], mixed[..., -1].long()
        logits, labels = logits_of(adapt(model), points, batch), labels.to(points.device)
        losses = F.cross_entropy(
            logits.flatten(0, 1), labels.flatten(), ignore_index=IGNORED, reduction="none"
        )
        if step.hardening:  # An attack on the IoU goes for the small parts.
            return (losses * LowerIoU(labels).weights().flatten()).sum() / len(labels)
        return losses.sum() / (labels != IGNORED).sum().clamp(min=1)

    def score(self, model: nn.Module, points: Tensor, batch: Dataset) -> Tensor:
        logits = logits_of(adapt(model), points, replace(batch, points=points))
        return _iou(logits.argmax(dim=2).cpu(), batch)

    def withstands(
        self, model: nn.Module, data: Dataset, hardening: Hardening, budget: Budget
    ) -> Tensor:
        with hardening.victim(model) as victim:
            found = [victim.predict(x, data) for x in hardening.watched(victim, data, budget)]
            return torch.stack([_iou(own, data) for own in found]).amin(dim=0)


class NetworkSegmenterRecipe(SparseRecipe, SegmenterRecipe):
    """For the built-in segmenter."""


class OwnSegmenterRecipe(OwnModelRecipe, SegmenterRecipe):
    """Cautious fine-tuning, which assumes nothing about the layers or the heading."""


def _labels(batch: Dataset) -> Any:
    return batch.point_labels


def _iou(predictions: Tensor, batch: Dataset) -> Tensor:
    return LowerIoU(_labels(batch), batch.parts(batch.point_class_names)).score(predictions)
