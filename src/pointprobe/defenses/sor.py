"""Statistical outlier removal (Rusu et al. 2008), with the AdvPC paper's settings."""

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from .. import geometry
from ..settings import checked_arguments
from .base import Defense, refilled


class SOR(Defense):
    """Drops points whose neighbours are more than ``alpha`` deviations further off than usual."""

    gradient = "kept"
    is_reentrant = True

    @checked_arguments
    def __init__(
        self,
        *,
        k: PositiveInt = 2,
        alpha: NonNegativeFloat = 1.1,
        squared: bool = False,
        refill: bool = True,
    ) -> None:
        super().__init__()
        self.k, self.alpha, self.squared, self.refill = k, alpha, squared, refill

    def defend(self, cloud: Tensor, random: np.random.Generator) -> Tensor:
        distances = geometry.neighbour_distances(cloud.detach()[None], self.k)[0].double()
        spacing = (distances.square() if self.squared else distances).sum(dim=1)
        # Ties stay, or an evenly spaced cloud would lose every point.
        limit = (spacing.mean() + self.alpha * spacing.std(correction=0)).clamp(min=spacing.min())
        kept = (spacing <= limit).nonzero()[:, 0]
        return refilled(cloud, kept, random) if self.refill else cloud[kept]
