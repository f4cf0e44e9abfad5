"""What an attack's parts and hooks may know of the searches in a batch."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from ... import geometry
from ...randomness import Draws
from ..core.criteria import Criterion
from ..core.task import Task
from .balls import Balls
from .searches import Searches

_REMEMBERED_FUNCTIONS = 8


class PerCloud:
    """Values of functions of the clean clouds, each worked out once for the whole task."""

    def __init__(self, clean: Tensor, is_threaded: bool) -> None:
        self._clean, self._map = clean, geometry.parallel_map if is_threaded else map
        self._tables: dict[Hashable, tuple[Any, Tensor]] = {}
        self._lock = threading.RLock()

    def __call__(self, compute: Callable[[Tensor], Tensor]) -> Tensor:
        key = _identity(compute)
        with self._lock:
            if key not in self._tables:
                if len(self._tables) == _REMEMBERED_FUNCTIONS:
                    del self._tables[next(iter(self._tables))]
                # The function is kept too, so that no id in its key is used again.
                values = self._map(compute, list(self._clean))
                self._tables[key] = compute, torch.stack(list(values))
            return self._tables[key][1]


def _identity(value: Any) -> Hashable:
    """The same for a lambda that is made anew at each step from the same code and values."""
    if isinstance(value, str | int | float | None):
        return repr(value)
    if isinstance(value, partial):
        return tuple(map(_identity, (value.func, *value.args, *sum(value.keywords.items(), ()))))
    if not hasattr(value, "__code__"):
        return id(value)
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    bound = [getattr(value, "__self__", None), *(value.__defaults__ or ()), *cells]
    return value.__code__, *(_identity(item) for item in bound if item is not value)


@dataclass(frozen=True, eq=False)
class Context:
    """The searches of one step, as the loop's parts and an attack's hooks see them.

    Shapes:
        Every tensor has one entry a search: [S], or [S, N, 3] for points and offsets.

    Example:
        >>> import pointprobe as pp
        >>> class UpperHalf(pp.attacks.IFGM):
        ...     def confine(self, offsets, context):
        ...         return offsets * (context.clean[..., 2:] > 0)
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> result = UpperHalf()(model, data.points, data.labels, budget=pp.L2(1))
        >>> bool((result.points == data.points)[data.points[..., 2] <= 0].all())
        True
    """

    task: Task
    searches: Searches
    _balls: Balls
    _confine: Callable[[Tensor, "Context"], Tensor]
    _per_cloud: PerCloud

    def of(self, searches: Searches) -> "Context":
        return replace(self, searches=searches)

    @property
    def rows(self) -> Tensor:
        """Which of the task's clouds each search attacks."""
        return self.searches.row

    @property
    def step(self) -> Tensor:
        """Within the round, from 0."""
        return self.searches.step

    @property
    def offsets(self) -> Tensor:
        """The iterate, less the clean cloud."""
        return self.searches.offsets

    @cached_property
    def clean(self) -> Tensor:
        return self.task.points[self.rows]

    @cached_property
    def criterion(self) -> Criterion:
        return self.task.criterion[self.rows]

    @cached_property
    def draws(self) -> Draws:
        """Random streams that are fixed by each search's cloud, round and step."""
        return self.task.draws[self.rows].branch(self.searches.round << 32 | self.step)

    @property
    def reach(self) -> Tensor:
        """About how far the budget lets each coordinate move."""
        radius, size = self.searches.radius.value, self.offsets.shape[1]
        return self._by_kind(lambda kind: kind.reach(radius, size), torch.zeros_like(radius))

    def per_cloud(self, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """``compute(clean cloud)`` for each search, worked out once a cloud."""
        return self._per_cloud(compute)[self.rows]

    def project(self, offsets: Tensor) -> Tensor:
        """The nearest offsets that the attack and the budget allow."""
        offsets, radius = self._confine(offsets, self), self.searches.radius.value
        if self.task.criterion.movable is not None:
            offsets = self.criterion.confined(offsets)
        return self._by_kind(lambda kind: kind.project(offsets, radius), offsets)

    def steepest(self, gradient: Tensor) -> Tensor:
        """The offsets, as large as the budget, that go furthest along ``gradient``."""
        if self.task.criterion.movable is not None:
            gradient = self.criterion.confined(gradient)
        direction = self._by_kind(lambda kind: kind.steepest(gradient), gradient)
        return self.searches.radius.value[:, None, None] * direction

    def noise(self) -> Tensor:
        """Random offsets that use the whole budget."""
        size, radius = self.offsets.shape[1], self.searches.radius.value
        return self._by_kind(lambda kind: kind.noise(self.draws, size, radius), self.offsets)

    def size(self) -> Tensor:
        """Of the iterate's offsets, in the budget's norm."""
        zeros = torch.zeros_like(self.offsets)
        return self._by_kind(lambda kind: kind.distance(self.offsets, zeros), zeros[:, 0, 0])

    def _by_kind(self, compute: Callable[..., Tensor], unbounded: Tensor) -> Tensor:
        return self._balls.by_kind(self.searches.budget, compute, unbounded)
