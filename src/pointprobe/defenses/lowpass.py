"""A graph low-pass filter, after the split of AOF (Liu et al. 2022)."""

import numpy as np
from pydantic import PositiveInt
from torch import Tensor

from .. import geometry
from ..settings import checked_arguments
from .base import Defense


class LowPass(Defense):
    """Keeps the lowest ``frequencies`` of the coordinates on the graph of ``k`` neighbours."""

    gradient = "kept"
    is_reentrant = True

    @checked_arguments
    def __init__(self, *, frequencies: PositiveInt = 100, k: PositiveInt = 30) -> None:
        super().__init__()
        self.frequencies, self.k = frequencies, k

    def defend(self, cloud: Tensor, random: np.random.Generator) -> Tensor:
        basis = geometry.low_frequencies(cloud, self.frequencies, self.k)
        return basis @ (basis.T @ cloud)
