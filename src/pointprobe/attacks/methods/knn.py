"""The kNN attack, in the form that the AdvPC paper compares with."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from ... import geometry
from ..engine import fields
from ..engine.gradient import GradientAttack

Neighbours = Annotated[int, Field(ge=1, description="How many neighbours give a point's spacing.")]
NeighbourWeight = Annotated[float, Field(ge=0, description="The weight of the spacing's loss.")]


class KNN(GradientAttack):
    """The kNN attack (Tsai et al. 2020): keeps points near the surface and near each other.

    It adds the Chamfer distance, and the mean squared distance to each point's neighbours.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.KNN(steps=5)
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.18)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "knn"

    kappa: fields.Kappa = 15.0
    penalty: fields.PenaltyName = "chamfer"
    bisect_penalty: fields.BisectPenalty = False
    neighbours: Neighbours = 10
    neighbour_weight: NeighbourWeight = 1000.0

    def inert(self) -> dict[str, str]:
        return super().inert() | ({} if self.neighbour_weight else {"neighbours": "at weight 0"})

    def regulariser(self, points: Tensor) -> Tensor:
        distances = geometry.neighbour_distances(points, self.neighbours)
        return self.neighbour_weight * distances.square().mean(dim=(1, 2))
