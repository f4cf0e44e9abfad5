"""Attacks that add points: those of 3D-Adv (Xiang et al. 2019), and attachment (Yang et al. 2019).

They start at the points that matter most, by the length of the gradient, which any model gives.
"""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from ... import geometry
from ...data import load_data
from ..core.budgets import L2, Ball, Points
from ..core.task import Task
from ..engine import fields
from ..engine.iterative import Steps
from ..engine.parametrised import ParametrisedAttack


def _critical(task: Task, count: int) -> Tensor:
    """[B, count, 3], the most critical first, and repeated if there are too few."""
    order = task.gradient(task.points).norm(dim=2).argsort(dim=1, descending=True, stable=True)
    return geometry.gather(task.points, order[:, torch.arange(count) % order.shape[1]])


def _sites(task: Task, count: int) -> Tensor:
    """[B, count, 3]: far apart among the 64 most critical points."""
    critical = _critical(task, max(64, count))
    return geometry.gather(critical, geometry.farthest_points(critical, count))


def _jitter(task: Task, size: int) -> Tensor:
    return task.draws.branch(-1).normal(size, 3)


class _Adding(ParametrisedAttack):
    steps: Steps = 500
    rounds: fields.RoundCount = 5
    kappa: fields.Kappa = 0.0

    def build(self, variables: Tensor, clean: Tensor) -> Tensor:
        return torch.cat([clean, variables], dim=1)


class AddPoints(_Adding):
    """Adds the budget's number of points, as near to the surface as will do (Xiang et al. 2019).

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.AddPoints(steps=5)
        >>> attack(model, data.points, data.labels, budget=pp.Points(100)).points.shape
        torch.Size([1, 1124, 3])
    """

    name = "add-points"
    budget_kinds = (Points,)

    rounds: fields.RoundCount = 10
    penalty_weight: fields.PenaltyWeight = 5000.0

    def start(self, task: Task, budget: Points) -> Tensor:
        # Off their twins, or those would win every maximum and take the whole gradient.
        return _critical(task, budget.count) + 1e-3 * _jitter(task, budget.count)

    def size(self, variables: Tensor, start: Tensor, clean: Tensor) -> Tensor:
        return geometry.chamfer_one_way(variables, clean)


class AddPointsHausdorff(AddPoints):
    """Adds points, and keeps the farthest of them near the surface (Xiang et al. 2019).

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.AddPointsHausdorff(steps=5, rounds=1)
        >>> attack(model, data.points, data.labels, budget=pp.Points(100)).points.shape
        torch.Size([1, 1124, 3])
    """

    name = "add-points-hausdorff"

    penalty_weight: fields.PenaltyWeight = 200.0

    def size(self, variables: Tensor, start: Tensor, clean: Tensor) -> Tensor:
        return geometry.hausdorff(variables, clean)


class Attach(AddPoints):
    """Point attachment (Yang et al. 2019): adds points, and moves them up the gradient.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.Attach(steps=5)
        >>> attack(model, data.points, data.labels, budget=pp.Points(100)).points.shape
        torch.Size([1, 1124, 3])
    """

    name = "attach"
    has_ball = True

    steps: Steps = 50
    rounds: fields.RoundCount = 1
    loss: fields.Loss = "cross-entropy"
    update: fields.UpdateName = "steepest"
    learning_rate: fields.LearningRate = 2.5
    keep: fields.Keep = "strongest"
    penalty_weight: fields.PenaltyWeight = None
    chamfer: float = Field(
        default=0.01, gt=0, description="The most for the added points' mean squared movement."
    )

    def ball(self, start: Tensor) -> Ball:
        return L2((self.chamfer * start.shape[1]) ** 0.5)


class AddClusters(_Adding):
    """Adds small clusters near the surface (Xiang et al. 2019). It fits no budget.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.AddClusters(steps=5)
        >>> attack(model, data.points, data.labels).points.shape
        torch.Size([1, 1120, 3])
    """

    name = "add-clusters"
    budget_kinds = ()

    penalty_weight: fields.PenaltyWeight = 5.0
    count: int = Field(default=3, ge=1, description="How many to add.")
    points: int = Field(default=32, ge=1, description="The points of each.")

    def start(self, task: Task, budget: Any) -> Tensor:
        sites = _sites(task, self.count).repeat_interleave(self.points, dim=1)
        return sites + 0.02 * _jitter(task, sites.shape[1])

    def size(self, variables: Tensor, start: Tensor, clean: Tensor) -> Tensor:
        clusters = variables.unflatten(1, (self.count, self.points))
        gaps = torch.linalg.vector_norm(clusters[:, :, None] - clusters[:, :, :, None], dim=4)
        diameters = gaps.flatten(2).amax(dim=2).sum(dim=1)
        return diameters + 0.05 * geometry.chamfer_one_way(variables, clean)


class AddObjects(AddClusters):
    """Adds small aeroplanes, which it moves, turns and bends (Xiang et al. 2019). No budget fits.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.AddObjects(steps=5)
        >>> attack(model, data.points, data.labels).points.shape
        torch.Size([1, 1216, 3])
    """

    name = "add-objects"

    points: int = Field(default=64, ge=1, description="The points of each.")

    def start(self, task: Task, budget: Any) -> Tensor:
        """For each object: its points, then its place and its rotation vector."""
        plane = (
            0.3 * load_data("shapes", limit=1, points=self.points, classes=["airplane"]).points[0]
        )
        sites = _sites(task, self.count)[:, :, None]
        shapes = plane.to(sites).expand(*sites.shape[:2], -1, -1)
        return torch.cat([shapes, sites, torch.zeros_like(sites)], dim=2).flatten(1, 2)

    def _parts(self, variables: Tensor) -> tuple[Tensor, ...]:
        return variables.unflatten(1, (self.count, -1)).split([self.points, 1, 1], dim=2)

    def _objects(self, variables: Tensor) -> Tensor:
        shapes, places, turns = self._parts(variables)
        # The rotation of the quaternion (1, turn / 2), which needs no sine.
        half = (turns / 2).expand_as(shapes)
        across = torch.linalg.cross(half, shapes)
        change = 2 * (across + torch.linalg.cross(half, across))
        return (shapes + change / (1 + half.square().sum(dim=3, keepdim=True)) + places).flatten(
            1, 2
        )

    def build(self, variables: Tensor, clean: Tensor) -> Tensor:
        return torch.cat([clean, self._objects(variables)], dim=1)

    def size(self, variables: Tensor, start: Tensor, clean: Tensor) -> Tensor:
        bending = geometry.l2(self._parts(variables)[0], self._parts(start)[0])
        return bending + 0.2 * geometry.chamfer_one_way(self._objects(variables), clean)
