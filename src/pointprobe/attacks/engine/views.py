"""The terms that gradient attacks minimise: views of the cloud, and a penalty."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from ... import geometry
from ..core.criteria import Criterion
from ..core.task import Task
from .context import Context

# From a view's logits, the criterion, and the first view's logits.
ViewLoss = Callable[[Tensor, Criterion, Tensor], Tensor]


def _unchanged(points: Tensor, context: Context) -> Tensor:
    return points


class View(NamedTuple):
    """A version of the cloud on which the classifier must be fooled, and its share of the loss.

    Args:
        transform: From points [S, N, 3] and their ``Context`` to what the classifier sees.
        weight: Its share of the loss.
        loss: Its own loss, in place of the attack's.
        relaxed: Whether any wrong class will do here, even in a targeted attack.
        selects: False if it only gives a gradient, and has no say in which iterate is kept.
        normalised: Whether ``weight`` is that of its gradient scaled to length 1.
        keeps_order: Whether its points correspond to the cloud's by index, if they are as many.
        thread_safe: Whether several threads may call ``transform`` at once.
        task: The same clouds for another classifier, from ``Task.against``.

    Example:
        >>> import contextlib, pointprobe as pp
        >>> class AlsoMirrored(pp.attacks.Adv3D):
        ...     @contextlib.contextmanager
        ...     def views(self, task):
        ...         yield [pp.attacks.View(), pp.attacks.View(lambda points, _: -points, 0.5)]
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> AlsoMirrored(steps=5)(model, data.points, data.labels, budget=pp.L2(1)).points.shape
        torch.Size([1, 1024, 3])
    """

    transform: Callable[[Tensor, Context], Tensor] = _unchanged
    weight: float = 1.0
    loss: ViewLoss | None = None
    relaxed: bool = False
    selects: bool = True
    normalised: bool = False
    keeps_order: bool = True
    thread_safe: bool = False
    task: Task | None = None


def direct_view(weight: float = 1.0) -> View:
    return View(weight=weight, thread_safe=True)


class Penalty(NamedTuple):
    distance: Callable[[Tensor, Context], Tensor]
    weight: float


def _to_clean(distance: Callable[[Tensor, Tensor], Tensor], weight: float) -> Penalty:
    return Penalty(lambda points, context: distance(points, context.clean), weight)


# Each with its default weight, on the scale of its distance.
PENALTIES = {
    "l2": _to_clean(geometry.l2, 10.0),
    "chamfer": _to_clean(geometry.chamfer, 5000.0),
    "chamfer-one-way": _to_clean(geometry.chamfer_one_way, 3072.0),
    "emd": _to_clean(geometry.emd, 500.0),
}
