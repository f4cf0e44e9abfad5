"""AOF, the attack on low graph frequencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import Field
from torch import Tensor

from ... import geometry
from ..core.task import Task
from ..engine import fields
from ..engine.context import Context
from ..engine.gradient import GradientAttack
from ..engine.views import View, direct_view


class AOF(GradientAttack):
    """AOF (Liu et al. 2022): fools the model on the cloud and on its low graph frequencies.

    Only those frequencies move.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.AOF(steps=5)
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.18)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "aof"

    loss: fields.Loss = "lead"
    gamma: float = Field(
        default=0.25, ge=0, le=1, description="The low frequencies' share of the loss."
    )
    frequencies: int = Field(default=100, ge=1, description="How many frequencies count as low.")
    neighbours: int = Field(default=30, ge=1, description="Each point's neighbours in the graph.")

    @property
    def has_several_views(self) -> bool:
        return self.gamma > 0

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        low = [View(self.confine, self.gamma, thread_safe=True)] if self.gamma else []
        yield [direct_view(1 - self.gamma), *low]

    def confine(self, offsets: Tensor, context: Context) -> Tensor:
        bases = context.per_cloud(self._basis)
        return geometry.matmul(bases, geometry.matmul(bases.mT, offsets))

    def _basis(self, cloud: Tensor) -> Tensor:
        return geometry.low_frequencies(cloud, self.frequencies, self.neighbours)

    def steer(self, gradient: Tensor, points: Tensor, context: Context) -> Tensor:
        return self.confine(gradient, context)

    def typical_passes(self) -> float:
        return 2 * super().typical_passes()
