"""SI-Adv's query form (Huang et al. 2022), for models without gradients."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from .. import geometry
from ..models import load_model
from ..models.victim import borrowed
from .base import Attack, Task
from .budgets import Ball, Budget
from .surface import along


class SIAdvQuery(Attack):
    """Slides one point at a time, in the order that a ``surrogate`` suggests, if the victim agrees.

    Only the victim's scores are used. Unlike in the authors' code, moves stay within the budget.
    """

    name = "si-adv-query"

    surrogate: str | Path | Callable[..., Any] = "pointnet"
    step: float = Field(default=0.32, gt=0)
    # The most points to try; each takes up to two queries.
    points: int = Field(default=1024, ge=1)

    def _surrogate(self) -> Any:
        return self.surrogate if callable(self.surrogate) else load_model(self.surrogate)

    def check(self, budgets: Sequence[Budget | None]) -> None:
        super().check(budgets)
        self._surrogate()

    def typical_passes(self) -> float:
        return self.points / 4

    def _tangents(self, task: Task) -> Tensor:
        """Away from the surrogate's own prediction, so that it need not know the classes."""
        with borrowed(self._surrogate(), task.points) as own:
            points = task.points.to(own.device)
            rows = torch.arange(len(points), device=own.device)
            stand_in = Task(points, own.predict(points).to(rows), None, rows, own, 0, task.advance)
            gradient = stand_in.gradient(points).to(task.points)
        return along(gradient, geometry.estimate_normals(task.points, 20)) - gradient

    def propose(self, task: Task, budget: Ball) -> Tensor:
        tangents, clean = self._tangents(task), task.points
        order = tangents.norm(dim=2).argsort(dim=1, descending=True, stable=True)
        points, gaps, radius = clean.clone(), task.shortfall(clean), budget.safe_radius(clean)
        for chosen in order.T[: self.points]:
            rows = (gaps >= 0).nonzero()[:, 0]
            for length in (self.step, -self.step):
                if not len(rows):
                    break
                offsets, places = points[rows] - clean[rows], chosen[rows]
                offsets[torch.arange(len(rows)), places] += length * F.normalize(
                    tangents[rows, places]
                )
                tried = clean[rows] + budget.project(offsets, radius[rows])
                found = task.shortfall(tried, rows)
                better = found < gaps[rows]
                points[rows[better]], gaps[rows[better]] = tried[better], found[better]
                rows = rows[~better]
        return points
