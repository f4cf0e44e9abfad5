"""The goals of an attack on a model that labels points."""

import copy
from typing import Self

import torch
from torch import Tensor

from ...data import Dataset
from ...data.classes import number_of
from ...data.point_labels import IGNORED
from .criteria import Criterion, criterion_for, padded

# In logits. Chosen on validation clouds.
_SOFTNESS = 4.0
# Below any score but 0, so that a search ends only once nothing is left.
_NOTHING = 1e-9


def overlaps(predictions: Tensor, labels: Tensor, classes: int) -> Tensor:
    """[B, 3, K]: how many of each class's points are right, labelled so, and predicted so.

    ``predictions`` and ``labels`` are [B, N]. Ignored points count nowhere.
    """
    is_scored = labels != IGNORED
    places = torch.stack([labels, labels, predictions], dim=1).clamp(min=0)
    counted = torch.stack([predictions == labels, is_scored, is_scored], dim=1).long()
    return counted.new_zeros(len(labels), 3, classes).scatter_add(2, places, counted)


def instance_iou(counts: Tensor, parts: Tensor | None) -> Tensor:
    """Each cloud's mean IoU [B], from its ``overlaps``.

    The mean is over the ``parts`` [B, K] of its category, where one that is neither labelled nor
    predicted counts as 1 (Qi et al. 2017). Without parts, it is over the classes that are labelled.
    """
    right, labelled, predicted = counts.unbind(dim=1)
    union, counted = labelled + predicted - right, labelled > 0 if parts is None else parts
    each = torch.where(union > 0, right / union.clamp(min=1e-6), 1.0)
    total = counted.sum(dim=1)
    return torch.where(total > 0, (each * counted).sum(dim=1) / total.clamp(min=1), 1.0)


class PointCriterion(Criterion):
    """A goal that is met by degrees: an attack lowers a ``score`` from 0 to 1 as far as it can.

    Every loss has the score as its value, so that the iterate of least loss is the best, and the
    gradient of a smooth loss on the single points.

    Args:
        labels: The true classes [B, N], with -1 for a point that is not scored.
        movable: Which points may move [B, N]. By default, all.

    Shapes:
        Every method takes logits [B, N, K] and returns one value a cloud.
    """

    is_graded = True
    # The verdict is that the score is under this.
    enough = 0.5

    def __init__(self, labels: Tensor, movable: Tensor | None = None) -> None:
        super().__init__(labels)
        self.movable = movable

    def score(self, predictions: Tensor) -> Tensor:
        """Of the classes [B, N] that the model gives."""
        raise NotImplementedError

    def weights(self) -> Tensor:
        """Each point's share of the score [B, N]."""
        raise NotImplementedError

    def leads(self, logits: Tensor) -> Tensor:
        """By how many logits each point is short of the goal [B, N]."""
        return _leads(logits, self.labels.clamp(min=0))

    def sized(self, size: int) -> Self:
        other = copy.copy(self)
        rows = {k: v for k, v in vars(self).items() if torch.is_tensor(v) and k != "parts"}
        vars(other).update({k: v[:, :size] if v.ndim > 1 else v for k, v in rows.items()})
        return other

    def _graded(self, logits: Tensor, losses: Tensor) -> Tensor:
        smooth = (self.weights() * losses).sum(dim=1)
        return self.score(logits.detach().argmax(dim=2)) + (smooth - smooth.detach())

    def margin(self, logits: Tensor) -> Tensor:
        return self.cross_entropy_loss(logits)

    def is_met(self, logits: Tensor) -> Tensor:
        return self.score(logits.argmax(dim=2)) < self.enough

    def shortfall(self, logits: Tensor) -> Tensor:
        return self.score(logits.argmax(dim=2)) - _NOTHING

    def lead_loss(self, logits: Tensor, kappa: float) -> Tensor:
        """Each point draws gradient until it is ``kappa`` logits past the boundary."""
        if not logits.requires_grad:
            return self.score(logits.argmax(dim=2))
        return self._graded(logits, (self.leads(logits) + kappa).clamp(min=0))

    def cross_entropy_loss(self, logits: Tensor) -> Tensor:
        """The cross-entropy itself spends most of the gradient on points that are out of reach."""
        return self.soft_margin(logits, _SOFTNESS)

    def soft_margin(self, logits: Tensor, softness: float) -> Tensor:
        """Points within about ``softness`` logits of the boundary draw most of the gradient."""
        return self._graded(logits, torch.nn.functional.softsign(self.leads(logits) / softness))


class LowerIoU(PointCriterion):
    """Lowers each cloud's mean IoU. The verdict is an IoU under 0.5.

    Args:
        labels: The true classes [B, N], with -1 for a point that is not scored.
        parts: Which classes are the parts of each cloud's category [B, K], for objects.
        movable: Which points may move [B, N]. By default, all.

    Example:
        >>> import pointprobe as pp, torch
        >>> goal = pp.attacks.LowerIoU(torch.tensor([[0, 0, 1, -1]]))
        >>> goal.score(torch.tensor([[0, 1, 1, 0]]))
        tensor([0.5000])
    """

    def __init__(
        self, labels: Tensor, parts: Tensor | None = None, movable: Tensor | None = None
    ) -> None:
        super().__init__(labels, movable)
        self.parts = parts
        self._classes = int(self.labels.max()) + 2 if parts is None else parts.shape[1]
        # Each class counts alike, however few points it has.
        sizes = overlaps(self.labels, self.labels, self._classes)[:, 1]
        shares = 1 / (sizes * (sizes > 0).sum(dim=1, keepdim=True)).clamp(min=1)
        self._weights = shares.gather(1, self.labels.clamp(min=0)) * (self.labels != IGNORED)

    def score(self, predictions: Tensor) -> Tensor:
        # Without parts, the classes above the highest label do not count, and share one place.
        counts = overlaps(predictions.clamp(max=self._classes - 1), self.labels, self._classes)
        return instance_iou(counts, self.parts)

    def weights(self) -> Tensor:
        return self._weights


class Hide(PointCriterion):
    """Takes the label from the points of one class, or gives them that of a ``target``.

    The score is the share of those points that are still to be won. The verdict is under a tenth.

    Args:
        labels: The true classes [B, N], with -1 for a point that is not scored.
        hidden: The class to hide.
        target: The class that its points are to get. By default, any other.
        confine: Whether only its own points may move.

    Example:
        >>> import pointprobe as pp, torch
        >>> goal = pp.attacks.Hide(torch.tensor([[0, 0, 0, 0, 1]]), 0, target=2)
        >>> goal.score(torch.tensor([[0, 1, 1, 2, 1]]))
        tensor([0.7500])
    """

    enough = 0.1

    def __init__(
        self, labels: Tensor, hidden: int, target: int | None = None, *, confine: bool = False
    ) -> None:
        is_hidden = torch.as_tensor(labels) == hidden
        super().__init__(labels, is_hidden if confine else None)
        self.hidden, self.target, self._is_hidden = hidden, target, is_hidden

    def score(self, predictions: Tensor) -> Tensor:
        is_left = predictions == self.hidden if self.target is None else predictions != self.target
        return (is_left & self._is_hidden).sum(dim=1) / self._is_hidden.sum(dim=1).clamp(min=1)

    def weights(self) -> Tensor:
        return self._is_hidden / self._is_hidden.sum(dim=1, keepdim=True).clamp(min=1)

    def leads(self, logits: Tensor) -> Tensor:
        if self.target is None:
            return super().leads(logits)
        return -_leads(logits, torch.full_like(self.labels, self.target))


def _leads(logits: Tensor, classes: Tensor) -> Tensor:
    own = classes[..., None]
    rivals = logits.detach().scatter(2, own, -torch.inf).argmax(dim=2, keepdim=True)
    first, second = logits.gather(2, torch.cat([own, rivals], dim=2)).unbind(dim=2)
    return first - second


def criterion_of(data: Dataset) -> Criterion:
    """The goal that ``data`` holds. Its classes must be numbered as the model's outputs.

    With point labels, smaller clouds are padded with ignored points: ``sized`` takes those away.
    """
    if data.point_labels is None:
        assert data.labels is not None
        return criterion_for(data.labels, data.targets)
    labels = padded(data.point_labels, IGNORED)
    if (goal := data.goal) is None:
        return LowerIoU(labels, data.parts(data.point_class_names))
    hidden, target = (
        name and number_of(name, data.point_class_names, "the model") for name in goal[:2]
    )
    return Hide(labels, hidden, target, confine=goal.confine)  # type: ignore[arg-type]
