"""GeoA3, the attack that keeps the surface smooth."""

from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor

from ... import geometry
from ..core.task import Task
from ..engine import fields
from ..engine.context import Context
from ..engine.gradient import GradientAttack
from ..engine.iterative import Steps
from ..engine.rounds import Rounds
from ..engine.views import Penalty
from .curvature import curvatures, nearest_others


class GeoA3(GradientAttack):
    """GeoA3 (Wen et al. 2020): keeps points near the surface, and its curvature as it was.

    The penalty is the Chamfer distance, the Hausdorff distance and the change of curvature.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.GeoA3(steps=5, rounds=1)
        >>> attack(model, data.points, data.labels).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "geoa3"

    steps: Steps = 500
    rounds: fields.RoundCount = 10
    loss: fields.Loss = "cross-entropy"
    kappa: fields.Kappa = 0.0
    penalty: fields.PenaltyName = "chamfer"
    penalty_weight: float = Field(default=10.0, gt=0, description="The penalty's first weight.")
    full_schedule: fields.FullSchedule = True
    hausdorff_weight: float = Field(
        default=0.1, ge=0, description="On the Hausdorff distance, beside 1 on the Chamfer."
    )
    curvature_weight: float = Field(
        default=1.0, ge=0, description="On the mean squared change of curvature, likewise."
    )
    neighbours: int = Field(
        default=16, ge=1, description="How many neighbours give a point's curvature."
    )

    def inert(self) -> dict[str, str]:
        inert = super().inert() | {"penalty": "here, where the penalty is the attack's own"}
        return inert | ({} if self.curvature_weight else {"neighbours": "with curvature_weight=0"})

    def round_rule(self) -> Rounds:
        return replace(super().round_rule(), doubles_penalty=True)

    def soft_constraint(self, task: Task) -> Penalty:
        return Penalty(self._distortion, self.penalty_weight)

    def _distortion(self, points: Tensor, context: Context) -> Tensor:
        # An attacked point is compared with the nearest clean one, whose normal it takes.
        nearest = geometry.nearest_point(points, context.clean)
        surface = geometry.gather(context.per_cloud(self._surface), nearest)
        twins, normals, before = surface.split(3, dim=2)
        gaps = (points - twins).square().sum(dim=2)
        after = curvatures(points, normals, nearest_others(points, self.neighbours))
        return (
            gaps.mean(dim=1)
            + geometry.chamfer_one_way(context.clean, points)
            + self.hausdorff_weight * gaps.amax(dim=1)
            + self.curvature_weight * (after - before[..., 0]).square().mean(dim=1)
        )

    def _surface(self, cloud: Tensor) -> Tensor:
        """Each point's place, normal and curvature: [N, 7]."""
        normals = geometry.estimate_normals(clean := cloud[None])
        bends = curvatures(clean, normals, nearest_others(clean, self.neighbours))
        return torch.cat([clean, normals, bends[..., None]], dim=2)[0]
