"""A graph low-pass filter."""

import numpy as np
from pydantic import Field
from torch import Tensor

from .. import geometry
from ..settings import Settings
from .base import BATCHED, Defense


class LowPass(Defense):
    """Keeps the low frequencies of the coordinates on their neighbour graph (Liu et al. 2022).

    Example:
        >>> import pointprobe as pp, torch
        >>> pp.defenses.LowPass(frequencies=10)(torch.rand(2, 100, 3)).shape
        torch.Size([2, 100, 3])
    """

    class Options(Settings):
        frequencies: int = Field(default=100, ge=1, description="How many eigenvectors to keep.")
        k: int = Field(default=30, ge=1, description="Each point's neighbours in the graph.")

    gradient = "kept"
    capabilities = BATCHED
    keeps_order = True

    def defend(self, cloud: Tensor, random: np.random.Generator) -> Tensor:
        basis = geometry.low_frequencies(cloud, self.options.frequencies, self.options.k)
        return basis @ (basis.T @ cloud)
