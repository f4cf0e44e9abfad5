"""Attacks that transfer by taking their gradients on randomly transformed clouds."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from .. import geometry
from .advpc import AdvPC
from .base import Task
from .context import Context
from .isometry import rotation
from .losses import View, direct_view
from .steepest import MIFGM


class SSAttack(AdvPC):
    """SS-Attack (Zhang et al. 2024): AdvPC behind a random scale or shear."""

    name = "ss-attack"

    steps: int = Field(default=180, ge=1)
    rounds: int = Field(default=1, ge=1)

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        def transform(points: Tensor, context: Context) -> Tensor:
            return geometry.each(torch.matmul, points, context.draw(_scale_or_shear))

        with super().views(task) as (direct, *rebuilt):
            drawn = direct._replace(transform=transform, in_context=True, judged=False)
            yield [direct_view(0.0), drawn, *rebuilt]


def _scale_or_shear(random: np.random.Generator) -> np.ndarray:
    matrix, kind = np.eye(3), random.random()
    if kind < 0.49:
        matrix[[1, 2, 0, 1], [0, 0, 2, 2]] = random.uniform(-0.15, 0.15, 4)
    elif kind < 0.7:
        matrix *= random.uniform(0.5, 1.5, 3)
    return matrix


class OPS(MIFGM):
    """OPS (Guo et al. 2025): MI-FGM, averaged over ``samples`` noisy and mildly moved copies."""

    name = "ops"

    samples: int = Field(default=25, ge=0)

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        yield [direct_view(1.0)] + [
            View(partial(_sampled, n), 1.0, is_reentrant=True, in_context=True, judged=False)
            for n in range(self.samples)
        ]

    def typical_passes(self) -> float:
        return (1 + self.samples) * super().typical_passes()


def _sampled(sample: int, points: Tensor, context: Context) -> Tensor:
    """Each draw of noise, of up to 1.25 times what the budget allows, serves five transforms."""
    size = points.shape[1]

    def noise(random: np.random.Generator) -> np.ndarray:
        return random.choice([0.5, 0.75, 1, 1.25]) * random.uniform(-1, 1, (size, 3))

    reach = context.searches.reach[:, None, None]
    points = points + reach * context.draw(noise, 2 * (sample // 5))
    drawn = context.draw(partial(_composition, size), 2 * sample + 1)
    matrices, shifts, factors = drawn[:, :3], drawn[:, 3:4], drawn[:, 4:]
    return geometry.each(torch.matmul, points * factors, matrices) + shifts


def _composition(size: int, random: np.random.Generator) -> np.ndarray:
    """One to four of the 28 basic transforms: a matrix, a shift and a factor a point, stacked."""
    affine, factors = np.eye(4, 3), np.ones((size, 3))
    for kind in random.integers(4, size=random.integers(1, 5)):
        if kind == 0:
            factors[random.integers(size)] *= random.choice([1, 0, 0.3, 0.6, 0.9, 1.2, 1.5])
        elif kind == 1:
            affine *= random.choice([0.8, 0.85, 0.9, 0.95, 1.05, 1.1, 1.15])
        elif kind == 2:
            affine = affine @ rotation(np.radians(random.uniform(-1.5, 1.5, 3)))
        else:
            affine[3] += random.uniform(-0.05, 0.05, 3)
    return np.concatenate([affine, factors])
