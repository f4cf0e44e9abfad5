"""The auto-encoders of the AdvPC paper's attack and defence (after Achlioptas et al. 2018)."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import Layer, block, head, pooled
from .network import Network


class AutoEncoder(Network):
    """[B, N, 3] -> [B, 1024, 3], through a code of 128 values. Points do not correspond."""

    chunk_points = 16384
    classifies = False

    def __init__(self, extra_code: int = 0) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(block(*io) for io in pairwise([3, 64, 128, 128, 256, 128]))
        widths = [128 + extra_code, 256, 256, 3072]
        self.decoder = nn.ModuleList(nn.Linear(*io) for io in pairwise(widths))
        # Starting as a sphere spreads the points, few of which Chamfer's gradient would reach.
        output = Layer.of(self.decoder[-1]).linear
        output.weight.data *= 0.1
        output.bias = nn.Parameter(0.4 * F.normalize(torch.randn(1024, 3), dim=1).flatten())

    def encode(self, points: Tensor) -> Tensor:
        return pooled(points, [Layer.of(layer) for layer in self.encoder]).relu()

    def decode(self, code: Tensor) -> Tensor:
        return head(code, [Layer.of(layer) for layer in self.decoder]).unflatten(1, (-1, 3))

    def compute(self, points: Tensor) -> Tensor:
        return self.decode(self.encode(points))


class BoxedAutoEncoder(AutoEncoder):
    """The same layers, working inside the cloud's bounding box, whose sides join the code.

    They then need not learn each object's proportions, and rebuild unseen ones more closely.
    """

    def __init__(self) -> None:
        super().__init__(extra_code=3)

    def compute(self, points: Tensor) -> Tensor:
        low, high = points.amin(dim=1, keepdim=True), points.amax(dim=1, keepdim=True)
        centre, reach = (low + high) / 2, (high - low) / 2 + 0.02
        code = torch.cat([self.encode((points - centre) / reach), 3 * reach[:, 0]], dim=1)
        return 2 * reach * self.decode(code) + centre
