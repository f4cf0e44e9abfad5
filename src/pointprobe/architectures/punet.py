"""PU-Net (Yu et al. 2018), the upsampler of DUP-Net."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from .. import geometry
from .layers import Layer, linear, mlp, stack
from .network import Network
from .pointnet2 import Scale, abstract

SCALES = (
    Scale(0.05, 32, (32, 32, 64)),
    Scale(0.1, 32, (64, 64, 128)),
    Scale(0.2, 32, (128, 128, 256)),
    Scale(0.3, 32, (256, 256, 512)),
)
# The size of an output of 1, in the units of the cloud.
OFFSET_UNIT = 0.1


def _layers(level: nn.Module) -> list[Layer]:
    return list(map(Layer.of, level.children()))


def interpolate(values: Tensor, centres: Tensor, points: Tensor) -> Tensor:
    """``values`` at ``centres`` as seen from ``points``: the three nearest, by inverse square."""
    nearest = geometry.knn(centres, 3, queries=points)
    gaps = (geometry.gather(centres, nearest) - points[:, :, None]).square().sum(dim=3)
    weights = 1 / (gaps + 1e-6)
    weights = weights / weights.sum(dim=2, keepdim=True)
    return (geometry.gather(values, nearest) * weights[..., None]).sum(dim=2)


class PUNet(Network):
    """[B, N, 3] -> [B, rate N, 3]. Each point becomes ``rate``, placed by offsets from it.

    LG-GAN's form also takes ``conditions`` values a cloud, which join the input of later layers.
    """

    chunk_points = 4096
    classifies = False

    def __init__(self, rate: int = 2, conditions: int = 0) -> None:
        super().__init__()
        inputs = [0, *(scale.widths[-1] for scale in SCALES)]
        self.levels = nn.ModuleList(
            stack(3 + width, *scale.widths) for width, scale in zip(inputs, SCALES, strict=False)
        )
        self.narrowings = nn.ModuleList(stack(width + conditions, 64) for width in inputs[2:])

        def conditioned(*widths: int) -> nn.ModuleList:
            return nn.ModuleList(stack(a + conditions, b)[0] for a, b in pairwise(widths))

        self.branches = nn.ModuleList(conditioned(259, 256, 128) for _ in range(rate))
        self.output = stack(128 + conditions, 64, 3)
        Layer.of(self.output[-1]).linear.weight.data *= 0.1

    def compute(self, points: Tensor, condition: Tensor | None = None) -> Tensor:
        def told(x: Tensor) -> Tensor:
            if condition is None:
                return x
            return torch.cat([x, condition[:, None].expand(-1, x.shape[1], -1)], dim=2)

        # Farthest-point samples are nested, so one serves every level.
        sample = geometry.gather(points, geometry.farthest_points(points, -(-points.shape[1] // 2)))
        members, features, joined = points, points[..., :0], []
        for depth, (level, scale) in enumerate(zip(self.levels, SCALES, strict=True)):
            centres = sample[:, : -(-points.shape[1] // 2**depth)] if depth else points
            x = torch.cat([members / scale.radius, features], dim=2)
            features = abstract(members, x, centres, scale, _layers(level), unit=scale.radius)
            members, seen = centres, features
            if depth:  # The layer is linear, so it can go before the interpolation.
                narrow = mlp(told(features), self.narrowings[depth - 1])
                seen = interpolate(narrow, centres, points).relu()
            joined.append(seen)
        x, clouds = torch.cat([points, *joined], dim=2), []
        for branch in self.branches:
            hidden = x
            for layer in branch.children():
                hidden = linear(told(hidden), layer, 0)
            clouds.append(points + OFFSET_UNIT * mlp(told(hidden), self.output))
        return torch.cat(clouds, dim=1)
