"""The kNN attack (Tsai et al. 2020), in the form that the AdvPC paper compares with."""

from pydantic import Field
from torch import Tensor

from .. import geometry
from .gradient import GradientAttack, PenaltyName


class KNN(GradientAttack):
    """Adds the Chamfer distance, and the mean squared distance to each point's neighbours."""

    name = "knn"

    kappa: float = Field(default=15.0, ge=0)
    penalty: PenaltyName | None = "chamfer"
    bisect_penalty: bool = False
    # The paper's weights outweigh the margin of a network whose logits are flatter than its own.
    relaxation: float = Field(default=0.05, gt=0, le=1)
    neighbours: int = Field(default=10, ge=1)
    neighbour_weight: float = Field(default=1000.0, ge=0)

    def regulariser(self, points: Tensor) -> Tensor:
        distances = geometry.neighbour_distances(points, self.neighbours)
        return self.neighbour_weight * distances.square().mean(dim=(1, 2))
