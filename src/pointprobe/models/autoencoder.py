"""The auto-encoder of the AdvPC paper (after Achlioptas et al. 2018)."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import Layer, block, head, pooled
from .network import Network


class AutoEncoder(Network):
    """[B, N, 3] -> [B, 1024, 3], through a code of 128 values. Points do not correspond."""

    chunk_points = 16384

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(block(*io) for io in pairwise([3, 64, 128, 128, 256, 128]))
        self.decoder = nn.ModuleList(nn.Linear(*io) for io in pairwise([128, 256, 256, 3072]))
        # Starting as a sphere spreads the points, few of which Chamfer's gradient would reach.
        output = Layer.of(self.decoder[-1]).linear
        output.weight.data *= 0.1
        output.bias = nn.Parameter(0.4 * F.normalize(torch.randn(1024, 3), dim=1).flatten())

    def compute(self, points: Tensor) -> Tensor:
        code = pooled(points, [Layer.of(layer) for layer in self.encoder]).relu()
        return head(code, [Layer.of(layer) for layer in self.decoder]).unflatten(1, (-1, 3))
