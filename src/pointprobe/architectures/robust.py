"""A classifier that is hard to attack: it sums points into a density, and convolves that.

In a network that takes a maximum over points, a few of them can decide. Here every point has the
same small mass, which moves smoothly from cell to cell, and crowding points together counts for
less and less.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..geometry import grids
from .layers import linear
from .network import DESIGN_POINTS, Network

# The grid's cells along each axis, and the distance between their centres.
CELLS, SPACING = 18, 0.12
# The densities at which the two views of a cell are half full. A surface has about 3.
_OCCUPIED, _CROWDED = 1.5, 18.0


class Convolution(nn.Module):
    """A linear layer on every cube of 2 × 2 × 2 cells, and a smooth activation."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(8 * inputs, outputs)
        nn.init.normal_(self.linear.weight, std=(2 / self.linear.in_features) ** 0.5)
        nn.init.zeros_(self.linear.bias)

    def forward(self, grid: Tensor) -> Tensor:
        if self.training:
            return F.silu(grids.convolved(grid, self.linear.weight, self.linear.bias))
        return F.silu(linear(grids.windows(grid), self.linear))


class Robust(Network):
    chunk_points = 16384

    def __init__(self, classes: int = 40, *, features: int = 0) -> None:
        super().__init__()
        self.channels = 3 + features
        self.fine = Convolution(8 * (2 + features), 32)
        self.coarse = Convolution(8 * 32, 128)
        self.parts, self.whole = Convolution(128, 192), Convolution(192, 320)
        self.output = nn.Linear(320, classes)

    def compute(self, points: Tensor) -> Tensor:
        return self.classify(self.spread(points, torch.ones_like(points[..., 0])))

    def spread(self, points: Tensor, masses: Tensor) -> Tensor:
        """The density, then that of each feature: [B, CELLS, CELLS, CELLS, 1 + F].

        ``masses`` [B, N] are 1 for a point that is there. The density does not grow with N.
        """
        places = points[..., :3] / SPACING + (CELLS - 1) / 2
        masses = masses * (DESIGN_POINTS / points.shape[1])
        loads = [masses, *(masses * feature for feature in points[..., 3:].unbind(2))]
        return torch.stack([grids.splat(places, load, CELLS) for load in loads], dim=4)

    def classify(self, densities: Tensor) -> Tensor:
        """Logits, from what ``spread`` gives."""
        x = grids.in_working_precision(densities) if self.training else densities
        density, *features = x.split(1, dim=4)
        share = 2 / (density + _OCCUPIED)
        views = [density * share, 6 * density / (density + _CROWDED)]
        x = torch.cat([*views, *(feature * share for feature in features)], dim=4)
        x = self.coarse(grids.merged_cells(self.fine(grids.merged_cells(x))))
        x = self.whole(self.parts(x))
        return linear(x.flatten(1).to(densities.dtype), self.output)

    @staticmethod
    def centres(cells: Tensor) -> Tensor:
        """The coordinates [..., 3] of cells, given their positions in the flattened grid."""
        places = torch.stack([cells // CELLS**2, cells // CELLS % CELLS, cells % CELLS], dim=-1)
        return (places - (CELLS - 1) / 2) * SPACING
