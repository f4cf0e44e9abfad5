"""Statistical outlier removal (Rusu et al. 2008), with the AdvPC paper's settings."""

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from .. import geometry
from ..settings import checked_arguments
from .base import Defense, remaining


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
        distances = geometry.neighbour_distances(cloud.detach()[None], self.k).numpy(force=True)[0]
        spacing = (distances * distances if self.squared else distances) @ np.ones(
            distances.shape[1]
        )
        # Ties stay, or an evenly spaced cloud would lose every point.
        kept = np.flatnonzero(
            spacing <= max(spacing.mean() + self.alpha * spacing.std(), spacing.min())
        )
        return remaining(cloud, kept, random if self.refill else None)
