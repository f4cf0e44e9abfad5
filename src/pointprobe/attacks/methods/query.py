"""SI-Adv's query form (Huang et al. 2022), for models without gradients."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ... import geometry
from ...models import load_model
from ...models.modes import frozen
from ...models.probing import as_classifier
from ..core.attack import Attack
from ..core.budgets import Ball
from ..core.criteria import Untargeted
from ..core.task import Task
from .surface import along


class SIAdvQuery(Attack):
    """SI-Adv's query form (Huang et al. 2022): slides one point at a time, if the model agrees.

    Only the model's scores are used. Unlike in the authors' code, moves stay within the budget.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.SIAdvQuery(points=5)
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.18)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "si-adv-query"

    surrogate: str | Path | Callable[..., Any] = Field(
        default="pointnet", description="The model whose gradient orders the points."
    )
    step: float = Field(default=0.32, gt=0, description="How far a point slides.")
    points: int = Field(
        default=1024, ge=1, description="The most points to try; each takes up to two queries."
    )

    def helpers(self) -> dict[str, Any]:
        given = self.surrogate
        return {"surrogate": given if callable(given) else load_model(given)}

    def typical_passes(self) -> float:
        return self.points / 4

    def _tangents(self, task: Task) -> Tensor:
        """Away from the surrogate's own prediction, so that it need not know the classes."""
        surrogate = as_classifier(self.helpers()["surrogate"], task.points.shape[1])
        own = task.against(surrogate, Untargeted(surrogate.predict(task.data.points, task.data)))
        with frozen(surrogate.model):
            gradient = own.gradient(own.points).to(task.points)
        return along(gradient, geometry.estimate_normals(task.points, 20)) - gradient

    def propose(self, task: Task, budget: Ball) -> Tensor:
        tangents, clean = self._tangents(task), task.points
        order = tangents.norm(dim=2).argsort(dim=1, descending=True, stable=True)
        points, gaps, radius = clean.clone(), task.shortfall(clean), task.radius(budget)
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
