"""The terms that gradient attacks minimise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import geometry
from ..models.victim import Victim

# A lead below this share of the largest logit may not survive another batch's rounding.
_SAFE_LEAD = 1e-5


class View(NamedTuple):
    """A version of the cloud on which the classifier must be fooled, and its share of the loss."""

    transform: Callable[..., Tensor]
    weight: float
    # Whether a targeted attack must reach its target here too, or only a wrong class.
    targeted: bool = True
    # Whether several threads may call the transform at once.
    is_reentrant: bool = False
    # Its own margin, in place of the attack's.
    kappa: float | None = None
    # Whether the transform takes a `Context` after the points.
    in_context: bool = False
    # False for a view that only gives a gradient, and has no say in which iterate is kept.
    judged: bool = True
    # Its own loss, from its logits, the labels, the targets and the first view's logits.
    loss: Callable[[Tensor, Tensor, Tensor | None, Tensor], Tensor] | None = None
    # Whether the weight is that of its gradient scaled to length 1, and not that of its loss.
    normalised: bool = False
    # Another model to classify it.
    victim: Victim | None = None


def direct_view(weight: float) -> View:
    return View(lambda points: points, weight, is_reentrant=True)


class Penalty(NamedTuple):
    distance: Callable[[Tensor, Any], Tensor]  # Of the points, in their `Context`.
    weight: float  # The default, on the scale of the distance.


def _to_clean(distance: Callable[[Tensor, Tensor], Tensor], weight: float) -> Penalty:
    return Penalty(lambda points, context: distance(points, context.clean), weight)


PENALTIES = {
    "l2": _to_clean(geometry.l2, 10.0),
    "chamfer": _to_clean(geometry.chamfer, 5000.0),
    "chamfer-one-way": _to_clean(geometry.chamfer_one_way, 3072.0),
    "emd": _to_clean(geometry.emd, 500.0),
}


def best_other(logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    return tuple(logits.scatter(1, classes[:, None], -torch.inf).max(dim=1))  # type: ignore[return-value]


def logit_of(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0]


def margin_loss(logits: Tensor, labels: Tensor, targets: Tensor | None, kappa: float) -> Tensor:
    """Carlini and Wagner's loss: zero once the target leads every other class by ``kappa``.

    Without targets, the target is the best wrong class.
    """
    if targets is None:
        targets = best_other(logits, labels)[1]
    return (best_other(logits, targets)[0] - logit_of(logits, targets) + kappa).clamp(min=0)


def lead_loss(logits: Tensor, labels: Tensor, targets: Tensor | None, kappa: float) -> Tensor:
    """As the margin loss, but without targets it is enough that the label trails by ``kappa``."""
    return (shortfall(logits, labels, targets) + kappa).clamp(min=0)


def cross_entropy_loss(logits: Tensor, labels: Tensor, targets: Tensor | None, _: float) -> Tensor:
    """The target's cross-entropy or, without targets, minus that of the label."""
    logs = logits.log_softmax(dim=1)
    return logit_of(logs, labels) if targets is None else -logit_of(logs, targets)


LOSSES = {"margin": margin_loss, "lead": lead_loss, "cross-entropy": cross_entropy_loss}


def shortfall(logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
    """How far, in logits, the classifier is from being fooled; negative once it is."""
    if targets is None:
        gap = logit_of(logits, labels) - best_other(logits, labels)[0]
    else:
        gap = best_other(logits, targets)[0] - logit_of(logits, targets)
    return gap + _SAFE_LEAD * logits.detach().amax(dim=1).abs()


def gradient_of(losses: Tensor, points: Tensor) -> Tensor:
    """Zero where it is missing or not finite, so that the other coordinates still move."""
    if not losses.requires_grad:
        return torch.zeros_like(points)
    (gradient,) = torch.autograd.grad(losses.sum(), points, materialize_grads=True)
    return gradient.nan_to_num(0, 0, 0)
