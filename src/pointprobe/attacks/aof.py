"""AOF (Liu et al. 2022)."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import Field
from torch import Tensor

from .. import geometry
from .base import Task
from .context import Context
from .gradient import GradientAttack
from .losses import View, direct_view


class AOF(GradientAttack):
    """Fools the classifier on the cloud and on its low graph frequencies, and moves only those."""

    name = "aof"

    gamma: float = Field(default=0.25, ge=0, le=1)
    frequencies: int = Field(default=100, ge=1)
    neighbours: int = Field(default=30, ge=1)

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        low = View(self.confine, self.gamma, is_reentrant=True, in_context=True)
        yield [direct_view(1 - self.gamma), *[low] * (self.gamma > 0)]

    def confine(self, offsets: Tensor, context: Context) -> Tensor:
        bases = context.per_cloud(
            lambda cloud: geometry.low_frequencies(cloud, self.frequencies, self.neighbours)
        )
        return geometry.each(lambda basis, x: basis @ (basis.T @ x), bases, offsets)

    def steer(self, gradient: Tensor, points: Tensor, context: Context) -> Tensor:
        return self.confine(gradient, context)

    def typical_passes(self) -> float:
        return 2 * super().typical_passes()
