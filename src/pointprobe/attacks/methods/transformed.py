"""Attacks that transfer by taking their gradients on randomly transformed clouds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import radians

import torch
from pydantic import Field
from torch import Tensor

from ... import geometry
from ...randomness import Draws
from ..core.task import Task
from ..engine import fields
from ..engine.context import Context
from ..engine.iterative import Steps
from ..engine.views import View, direct_view
from .advpc import AdvPC
from .aof import AOF
from .steepest import MIFGM


class SSAttack(AdvPC):
    """SS-Attack (Zhang et al. 2024): AdvPC behind a random scale or shear.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.SSAttack(steps=5)
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.18)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "ss-attack"

    steps: Steps = 180
    rounds: fields.RoundCount = 1
    loss: fields.Loss = "lead"

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        with super().views(task) as views:
            yield _behind_scale_or_shear(*views)


class SSAOF(AOF):
    """SS-AOF (Zhang et al. 2024): AOF behind a random scale or shear.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.SSAOF(steps=5)
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.18)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "ss-aof"

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        with super().views(task) as views:
            yield _behind_scale_or_shear(*views)


def _behind_scale_or_shear(direct: View, *others: View) -> list[View]:
    """The cloud itself still decides which iterate is kept, but gives no gradient."""
    return [direct_view(0.0), direct._replace(transform=_scaled_or_sheared, selects=False), *others]


def _scaled_or_sheared(points: Tensor, context: Context) -> Tensor:
    kind, change = context.draws.uniform(0, 1, 1, 1), context.draws.branch(1).uniform(-1, 1, 3, 3)
    identity = torch.eye(3, device=points.device)
    # Off the diagonal, but y stays as it is.
    shear = 0.15 * change * (1 - identity) * (1 - identity[1])
    scale = 0.5 * change * identity
    matrices = identity + torch.where(kind < 0.49, shear, scale * (kind < 0.7))
    return geometry.matmul(points, matrices)


class OPS(MIFGM):
    """OPS (Guo et al. 2025): MI-FGM, averaged over noisy and mildly moved copies of the cloud.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.OPS(samples=2)
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.18)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "ops"

    samples: int = Field(default=25, ge=0, description="How many copies each step sees.")

    @property
    def has_several_views(self) -> bool:
        return False

    @property
    def reads_budget(self) -> bool:
        return True

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        copies = [partial(_sampled, sample) for sample in range(self.samples)]
        yield [direct_view(), *(View(copy, thread_safe=True, selects=False) for copy in copies)]

    def typical_passes(self) -> float:
        return (1 + self.samples) * super().typical_passes()


def _one_of(values: Sequence[float], draws: Draws, like: Tensor) -> Tensor:
    """[S, 1, 1]"""
    place = draws.integers(len(values), 1, 1)
    return (
        torch.stack([(place == index) * value for index, value in enumerate(values)])
        .sum(0)
        .to(like)
    )


def _sampled(sample: int, points: Tensor, context: Context) -> Tensor:
    """Each draw of noise, of up to 1.25 times what the budget allows, serves five transforms.

    A transform composes one to four basic ones: of one point, a scale, a turn or a shift.
    """
    noise, size = context.draws.branch(2 * (sample // 5)), points.shape[1]
    reach = context.reach[:, None, None] * (0.5 + 0.25 * noise.branch(1).integers(4, 1, 1))
    points = points + reach * noise.uniform(-1, 1, size, 3)

    draws = context.draws.branch(2 * sample + 1)
    count, places = 1 + draws.integers(4, 1, 1), torch.arange(size, device=points.device)[:, None]
    for turn in range(4):
        own = draws.branch(turn)
        kind = own.integers(4, 1, 1).masked_fill(turn >= count, -1)
        amount, vector = own.branch(1), own.branch(2).uniform(-1, 1, 1, 3)
        is_chosen = (kind == 0) & (places == own.branch(3).integers(size, 1, 1))
        factor = torch.where(is_chosen, _one_of([1, 0, 0.3, 0.6, 0.9, 1.2, 1.5], amount, points), 1)
        scale = torch.where(
            kind == 1, _one_of([0.8, 0.85, 0.9, 0.95, 1.05, 1.1, 1.15], amount, points), 1
        )
        rotation = geometry.rotations((radians(1.5) * vector * (kind == 2))[:, 0])
        points = geometry.matmul(points * factor * scale, rotation) + 0.05 * vector * (kind == 3)
    return points
