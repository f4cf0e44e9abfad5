"""The worst rotation within a limit."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ... import geometry
from ..core.attack import Attack
from ..core.task import Task

# The share of the draws that cover the limit evenly. The others look around the best so far.
_COVERING = 0.5
_GOLDEN_ANGLE = math.pi * (3 - 5**0.5)


class Turn(Attack):
    """Searches the rotations about any axis, up to an angle, without gradients."""

    name = "turn"
    serves_segmenters = True
    budget_kinds = ()

    degrees: float = Field(default=30, gt=0, le=180, description="The largest angle.")
    draws: int = Field(default=48, ge=2, description="The most rotations to try.")

    def typical_passes(self) -> float:
        return self.draws / 2

    def control(self, clean: Tensor, points: Tensor, random: np.random.Generator) -> Tensor:
        axis = torch.from_numpy(random.normal(size=3)).to(clean)
        return clean @ geometry.rotations(math.radians(self.degrees) * axis / axis.norm())

    def propose(self, task: Task, budget: Any) -> Tensor:
        def turned(points: Tensor, shares: Tensor) -> Tensor:
            return geometry.matmul(points, geometry.rotations(math.radians(self.degrees) * shares))

        # Rotation vectors, as shares of the limit.
        best, gaps = torch.zeros_like(task.points[:, 0]), task.shortfall(task.points)
        covering = int(_COVERING * self.draws)
        for draw in range(self.draws):
            if not len(rows := (gaps >= 0).nonzero()[:, 0]):
                break
            if draw < covering:
                tried = _on_spiral(draw, covering).to(best).expand(len(rows), 3)
            else:
                spread = 0.1 + 0.4 * (self.draws - draw) / (self.draws - covering)
                tried = best[rows] + spread * task.draws[rows].branch(draw).normal(3)
                tried = tried / geometry.lengths(tried, 1).clamp(min=1).to(tried)
            found = task.shortfall(turned(task.points[rows], tried), rows)
            is_better = found < gaps[rows]
            best[rows[is_better]], gaps[rows[is_better]] = tried[is_better], found[is_better]
        return turned(task.points, best)


def _on_spiral(place: int, count: int) -> Tensor:
    """One of ``count`` unit vectors that cover the sphere evenly."""
    height, angle = 1 - (2 * place + 1) / count, place * _GOLDEN_ANGLE
    radius = (1 - height**2) ** 0.5
    return torch.tensor([radius * math.cos(angle), radius * math.sin(angle), height])
