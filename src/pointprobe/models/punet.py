"""PU-Net (Yu et al. 2018), the upsampler of DUP-Net."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from .. import geometry
from .layers import Layer, fold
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


def _stack(*widths: int) -> nn.ModuleList:
    layers = [nn.Linear(*io) for io in pairwise(widths)]
    for layer in layers:  # Nothing normalises, so the start must keep the variance.
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.bias)
    return nn.ModuleList(layers)


def _layers(stack: nn.Module) -> list[Layer]:
    return list(map(Layer.of, stack.children()))


def _apply(stack: nn.Module, x: Tensor) -> Tensor:
    """With ReLUs between the layers, and none after the last."""
    *hidden, last = fold(_layers(stack), lambda: x)
    for layer in hidden:
        x = geometry.dense(x, layer, 0)
    return geometry.dense(x, last)


def interpolate(values: Tensor, centres: Tensor, points: Tensor) -> Tensor:
    """``values`` at ``centres`` as seen from ``points``: the three nearest, by inverse square."""
    nearest = geometry.knn(centres, 3, queries=points)
    gaps = (geometry.gather(centres, nearest) - points[:, :, None]).square().sum(dim=3)
    weights = 1 / (gaps + 1e-6)
    weights = weights / weights.sum(dim=2, keepdim=True)
    return (geometry.gather(values, nearest) * weights[..., None]).sum(dim=2)


class PUNet(Network):
    """[B, N, 3] -> [B, 2 N, 3]. Each point becomes two, placed by offsets from it."""

    chunk_points = 4096
    classifies = False

    def __init__(self) -> None:
        super().__init__()
        inputs = [0, *(scale.widths[-1] for scale in SCALES)]
        self.levels = nn.ModuleList(
            _stack(3 + width, *scale.widths) for width, scale in zip(inputs, SCALES, strict=False)
        )
        self.narrowings = nn.ModuleList(_stack(width, 64) for width in inputs[2:])
        self.branches = nn.ModuleList(_stack(259, 256, 128) for _ in range(2))
        self.output = _stack(128, 64, 3)
        Layer.of(self.output[-1]).linear.weight.data *= 0.1

    def compute(self, points: Tensor) -> Tensor:
        # Farthest-point samples are nested, so one serves every level.
        sample = geometry.gather(points, geometry.farthest_points(points, -(-points.shape[1] // 2)))
        members, features, joined = points, points[..., :0], []
        for depth, (level, scale) in enumerate(zip(self.levels, SCALES, strict=True)):
            centres = sample[:, : -(-points.shape[1] // 2**depth)] if depth else points
            x = torch.cat([members / scale.radius, features], dim=2)
            features = abstract(members, x, centres, scale, _layers(level), unit=scale.radius)
            members, seen = centres, features
            if depth:  # The layer is linear, so it can go before the interpolation.
                narrow = _apply(self.narrowings[depth - 1], features)
                seen = interpolate(narrow, centres, points).relu()
            joined.append(seen)
        x, clouds = torch.cat([points, *joined], dim=2), []
        for branch in self.branches:
            offsets = _apply(self.output, _apply(branch, x).relu())
            clouds.append(points + OFFSET_UNIT * offsets)
        return torch.cat(clouds, dim=1)
