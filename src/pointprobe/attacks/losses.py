"""The terms that gradient attacks minimise."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import geometry

# A lead below this share of the largest logit may not survive another batch's rounding.
_SAFE_LEAD = 1e-5


class View(NamedTuple):
    """A version of the cloud on which the classifier must be fooled, and its share of the loss."""

    transform: Callable[[Tensor], Tensor]
    weight: float
    # Whether a targeted attack must reach its target here too, or only a wrong class.
    targeted: bool = True
    # Whether several threads may call the transform at once.
    is_reentrant: bool = False
    # Its own margin, in place of the attack's.
    kappa: float | None = None


def direct_view(weight: float) -> View:
    return View(lambda points: points, weight, is_reentrant=True)


class Penalty(NamedTuple):
    distance: Callable[[Tensor, Tensor], Tensor]
    weight: float  # The default, on the scale of the distance.


PENALTIES = {
    "l2": Penalty(geometry.l2, 10.0),
    "chamfer": Penalty(geometry.chamfer, 5000.0),
    "emd": Penalty(geometry.emd, 500.0),
}


def _best_other(logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    return tuple(logits.scatter(1, classes[:, None], -torch.inf).max(dim=1))  # type: ignore[return-value]


def _of(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0]


def margin_loss(logits: Tensor, labels: Tensor, targets: Tensor | None, kappa: float) -> Tensor:
    """Carlini and Wagner's loss: zero once the target leads every other class by ``kappa``.

    Without targets, the target is the best wrong class.
    """
    if targets is None:
        targets = _best_other(logits, labels)[1]
    return (_best_other(logits, targets)[0] - _of(logits, targets) + kappa).clamp(min=0)


def cross_entropy_loss(logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
    """The target's cross-entropy or, without targets, minus that of the label."""
    log_probabilities = logits.log_softmax(dim=1)
    return _of(log_probabilities, labels) if targets is None else -_of(log_probabilities, targets)


def shortfall(logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
    """How far, in logits, the classifier is from being fooled; negative once it is."""
    if targets is None:
        gap = _of(logits, labels) - _best_other(logits, labels)[0]
    else:
        gap = _best_other(logits, targets)[0] - _of(logits, targets)
    return gap + _SAFE_LEAD * logits.amax(dim=1).abs()
