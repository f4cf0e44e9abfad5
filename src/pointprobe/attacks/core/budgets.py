"""Hard limits on how far an attack may move a cloud."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import torch
from torch import Tensor

from ... import geometry
from ...data.frames import METRES
from ...data.stored import MAX_POINTS
from ...errors import InputError, look_up
from ...randomness import Draws

_ROUNDING = torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Budget(ABC):
    """At most ``epsilon`` of some distance from each clean cloud.

    Args:
        epsilon: The limit, in the common frame, where a cloud has radius 1.
        unit: "m", "cm" or "mm", to give it as a length in the data's own space instead.

    Shapes:
        Clouds are [B, N, 3], and distances [B].

    Example:
        >>> import pointprobe as pp
        >>> isinstance(pp.L2(1.8), pp.attacks.Budget), str(pp.L2(1.8))
        (True, 'l2=1.8')
    """

    epsilon: float
    unit: str | None = None
    name: ClassVar[str]
    # The reported distance that it limits.
    column: ClassVar[str]

    def __post_init__(self) -> None:
        if not isinstance(self.epsilon, Real) or not 0 <= self.epsilon < math.inf:
            raise InputError(
                f"a budget is a finite number from 0 up, unlike {self.name}={self.epsilon}"
            )
        object.__setattr__(self, "epsilon", float(self.epsilon))
        if self.unit is not None:
            look_up("unit", self.unit, METRES)

    def __str__(self) -> str:
        return f"{self.name}={self.epsilon:.12g}{self.unit or ''}"

    def limits(self, metres: Tensor) -> Tensor:
        """In the common frame [B], for clouds whose radius there is so many ``metres`` [B]."""
        if self.unit is None:
            return torch.full_like(metres, self.epsilon)
        return self.epsilon * METRES[self.unit] / metres

    @staticmethod
    @abstractmethod
    def distance(a: Tensor, b: Tensor) -> Tensor: ...

    @abstractmethod
    def enforce(self, clean: Tensor, points: Tensor, limits: Tensor | None = None) -> Tensor:
        """``points``, within the budget. One that has a unit needs its ``limits``."""


class Ball(Budget):
    """Points move, and correspond by index."""

    @staticmethod
    def reach(radius: Tensor, size: int) -> Tensor:
        """About how far each coordinate of ``size`` points may move."""
        return radius

    @staticmethod
    @abstractmethod
    def project(offsets: Tensor, radius: Tensor) -> Tensor:
        """The nearest offsets within each cloud's radius; those inside are returned to the bit."""

    @classmethod
    def steepest(cls, gradient: Tensor) -> Tensor:
        """The offsets of size 1 that go furthest along ``gradient``."""
        return cls.project(gradient * 1e12, torch.ones_like(gradient[:, 0, 0]))

    @classmethod
    def noise(cls, draws: Draws, size: int, radius: Tensor) -> Tensor:
        """Random offsets [B, size, 3] that use the whole of each ``radius``."""
        return radius[:, None, None] * cls.steepest(draws.normal(size, 3))

    def safe_radius(self, clean: Tensor, limits: Tensor) -> Tensor:
        """A radius within which offsets are still in budget once added to ``clean`` in float32."""
        limits = limits.float().to(clean.device)
        rounding = _ROUNDING * (clean.abs() + limits[:, None, None])
        slack = self.distance(rounding, torch.zeros_like(clean)) + 32 * _ROUNDING * limits
        return (limits - slack).clamp(min=0)

    def enforce(self, clean: Tensor, points: Tensor, limits: Tensor | None = None) -> Tensor:
        """``points``, with any cloud that exceeds the budget pulled back inside it."""
        if points.shape != clean.shape:
            raise InputError(f"the attack added or dropped points, which {self} does not allow")
        if limits is None:
            limits = self.limits(torch.ones(len(clean), dtype=torch.float64))
        used = self.distance(geometry.widened(points), geometry.widened(clean))
        inside = clean + self.project(points - clean, self.safe_radius(clean, limits))
        return torch.where((used > limits.to(used))[:, None, None], inside, points)


class Linf(Ball):
    """No coordinate changes by more than ``epsilon``.

    Args:
        epsilon: The limit, in the common frame unless it has a ``unit``: "m", "cm" or "mm".

    Example:
        >>> import pointprobe as pp, torch
        >>> pp.Linf(0.1).enforce(torch.zeros(1, 1, 3), torch.tensor([[[0.3, 0.04, 0]]]))
        tensor([[[0.1000, 0.0400, 0.0000]]])
    """

    name = column = "linf"
    distance = staticmethod(geometry.linf)

    @staticmethod
    def project(offsets: Tensor, radius: Tensor) -> Tensor:
        return offsets.clamp(-radius[:, None, None], radius[:, None, None])

    @classmethod
    def noise(cls, draws: Draws, size: int, radius: Tensor) -> Tensor:
        return radius[:, None, None] * draws.uniform(-1, 1, size, 3)


class L2(Ball):
    """The Frobenius norm of the whole cloud's change is at most ``epsilon``.

    Args:
        epsilon: The limit, in the common frame unless it has a ``unit``: "m", "cm" or "mm".

    Example:
        >>> import pointprobe as pp, torch
        >>> pp.L2(1).enforce(torch.zeros(1, 4, 3), torch.tensor([[[2.0, 0, 0]] * 4]))[0, 0]
        tensor([0.5000, 0.0000, 0.0000])
    """

    name = column = "l2"
    distance = staticmethod(geometry.l2)

    @staticmethod
    def reach(radius: Tensor, size: int) -> Tensor:
        return radius / (3 * size) ** 0.5

    @staticmethod
    def project(offsets: Tensor, radius: Tensor) -> Tensor:
        return _shortened(offsets.flatten(1)[:, None], radius).view_as(offsets)


class PointL2(Ball):
    """No point moves further than ``epsilon``. Several papers call this "L∞" too.

    Args:
        epsilon: The limit, in the common frame unless it has a ``unit``: "m", "cm" or "mm".

    Example:
        >>> import pointprobe as pp, torch
        >>> pp.PointL2(0.5).enforce(torch.zeros(1, 1, 3), torch.tensor([[[3.0, 4, 0]]]))
        tensor([[[0.3000, 0.4000, 0.0000]]])
    """

    name, column = "point-l2", "point_l2"
    distance = staticmethod(geometry.point_l2)

    @staticmethod
    def project(offsets: Tensor, radius: Tensor) -> Tensor:
        return _shortened(offsets, radius)


class Points(Budget):
    """At most ``epsilon`` points are added or dropped, and the others stay where they are.

    Args:
        epsilon: The limit.

    Example:
        >>> import pointprobe as pp, torch
        >>> pp.Points(2).distance(torch.eye(3)[None, :1], torch.eye(3)[None])
        tensor([2.])
    """

    name, column = "points", "changed_points"
    distance = staticmethod(geometry.changed_points)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.unit or self.epsilon != self.count or self.count > MAX_POINTS:
            raise InputError(
                f"a number of points is whole, and up to {MAX_POINTS:,}, unlike {self}"
            )

    @property
    def count(self) -> int:
        return int(self.epsilon)

    def enforce(self, clean: Tensor, points: Tensor, limits: Tensor | None = None) -> Tensor:
        if (changed := int(self.distance(points, clean).max())) > self.count:
            raise InputError(
                f"the attack added or dropped {changed} points, more than {self} allows"
            )
        return points


def _shortened(vectors: Tensor, radius: Tensor) -> Tensor:
    # In float64: a float32 sum over a large cloud errs by more than the budget's slack.
    scale = (radius[:, None, None] / geometry.lengths(vectors, 2).clamp(min=1e-30)).clamp(max=1)
    return vectors * scale.to(vectors.dtype)


BUDGETS: dict[str, type[Budget]] = {kind.name: kind for kind in (Linf, L2, PointL2, Points)}


def check_on_points(budgets: Iterable[Budget | None]) -> None:
    for budget in budgets:
        if isinstance(budget, Points):
            raise InputError(
                f"a segmenter is attacked by moving points, so {budget} does not apply"
            )


def parse_budget(text: str) -> Budget:
    """From the command line's form, such as ``linf=0.18`` or ``point-l2=0.02m``."""
    name, _, value = text.partition("=")
    value, unit = re.fullmatch(r"(.*?)([cm]?m)?", value.strip(), re.DOTALL).groups()  # type: ignore[union-attr]
    try:
        epsilon = float(value)
    except ValueError:
        raise InputError(f"a budget is written like linf=0.18, not {text!r}") from None
    return look_up("budget", name.strip().lower(), BUDGETS)(epsilon, unit)
