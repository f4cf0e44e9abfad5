"""Simple random sampling."""

from typing import Annotated

import numpy as np
from pydantic import Field
from torch import Tensor

from ..settings import checked_arguments
from .base import Defense, remaining


class SRS(Defense):
    """Drops a random share of the points: 0.1 in the AdvPC paper, 0.2 in AdvGCGAN's."""

    gradient = "averaged"
    is_reentrant = True

    @checked_arguments
    def __init__(
        self, *, drop: Annotated[float, Field(ge=0, lt=1)] = 0.1, refill: bool = True
    ) -> None:
        super().__init__()
        self.drop, self.refill = drop, refill

    def defend(self, cloud: Tensor, random: np.random.Generator) -> Tensor:
        order = random.permutation(len(cloud))[int(self.drop * len(cloud)) :]
        return remaining(cloud, np.sort(order), random if self.refill else None)
