"""PointNet++ (Qi et al. 2017), with the parameter names of yanx27/Pointnet_Pointnet2_pytorch."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .. import geometry
from .layers import Layer, call_all, fold, head, pooled, sample_positions
from .network import Network


class Scale(NamedTuple):
    radius: float
    neighbours: int
    widths: tuple[int, ...]


def _convolutions(channels: int, widths: Sequence[int]) -> nn.ModuleList:
    return nn.ModuleList(nn.Conv2d(*io, 1) for io in pairwise([3 + channels, *widths]))


def _norms(widths: Sequence[int]) -> nn.ModuleList:
    return nn.ModuleList(map(nn.BatchNorm2d, widths))


def abstract(
    points: Tensor,
    x: Tensor,
    centres: Tensor,
    scale: Scale,
    layers: list[Layer],
    xyz: slice = slice(0, 3),
    unit: float = 1.0,
) -> Tensor:
    """One scale of a set abstraction. The channels ``xyz`` of ``x`` are ``points / unit``."""
    balls = geometry.ball_query(points, centres, scale.radius, scale.neighbours)
    centres = centres / unit
    if any(layer.is_hooked for layer in layers):
        members = geometry.gather(x, torch.where(balls < 0, balls[..., :1], balls).mT).clone()
        members[..., xyz] -= centres[:, None]
        return call_all(members, layers).amax(dim=1).relu()

    def sample() -> Tensor:
        member, centre = geometry.ball_pairs(balls, points.shape[1])
        chosen = sample_positions(len(member), x)
        rows = x.flatten(0, 1).index_select(0, member[chosen])
        rows[:, xyz] -= centres.flatten(0, 1)[centre[chosen]]
        return rows

    first, *rest = fold(layers, sample)
    # The first layer is linear in `point - centre`, so each half is computed once.
    at_centres = geometry.dense(centres, geometry.Affine(first.weight[:, xyz]))
    return geometry.grouped_mlp(geometry.dense(x, first), at_centres, balls, rest).relu()


class _OneMLP(nn.Module):
    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.mlp_convs, self.mlp_bns = _convolutions(channels, widths), _norms(widths)

    def layers(self) -> list[Layer]:
        return list(map(Layer.of, zip(self.mlp_convs, self.mlp_bns, strict=True)))


class GlobalLevel(_OneMLP):
    def forward(self, points: Tensor, features: Tensor) -> Tensor:
        return pooled(torch.cat([points, features], dim=2), self.layers()).relu()


class SingleScale(_OneMLP):
    def __init__(self, channels: int, scale: Scale) -> None:
        super().__init__(channels, scale.widths)
        self.scale = scale

    def forward(self, points: Tensor, features: Tensor, centres: Tensor) -> Tensor:
        x = torch.cat([points, features], dim=2)
        return abstract(points, x, centres, self.scale, self.layers())


class MultiScale(nn.Module):
    def __init__(self, channels: int, *scales: Scale) -> None:
        super().__init__()
        self.scales = scales
        self.conv_blocks = nn.ModuleList(_convolutions(channels, s.widths) for s in scales)
        self.bn_blocks = nn.ModuleList(_norms(s.widths) for s in scales)

    def forward(self, points: Tensor, features: Tensor, centres: Tensor) -> Tensor:
        x, outputs = torch.cat([features, points], dim=2), []
        for scale, convs, norms in zip(self.scales, self.conv_blocks, self.bn_blocks, strict=True):
            layers = list(map(Layer.of, zip(convs.children(), norms.children(), strict=True)))
            outputs.append(abstract(points, x, centres, scale, layers, slice(-3, None)))
        return torch.cat(outputs, dim=2)


class _PointNet2(Network):
    # Sampling starts at the first point, and a ball takes the first points inside it.
    order_invariant = False
    gpu_bytes = 10_000

    def __init__(
        self, classes: int, sa1: nn.Module, sa2: nn.Module, channels: int, features: int
    ) -> None:
        super().__init__()
        self.channels = 3 + features
        self.sa1, self.sa2, self.sa3 = sa1, sa2, GlobalLevel(channels, (256, 512, 1024))
        self.fc1, self.bn1 = nn.Linear(1024, 512), nn.BatchNorm1d(512)
        self.fc2, self.bn2 = nn.Linear(512, 256), nn.BatchNorm1d(256)
        self.fc3 = nn.Linear(256, classes)

    def compute(self, points: Tensor) -> Tensor:
        size, points, features = points.shape[1], points[..., :3], points[..., 3:]
        for level, count in ((self.sa1, 512), (self.sa2, 128)):
            chosen = geometry.farthest_points(points, self.scaled(count, size))
            centres = geometry.gather(points, chosen)
            points, features = centres, level(points, features, centres)
        layers = [Layer(self.fc1, self.bn1), Layer(self.fc2, self.bn2), Layer(self.fc3)]
        return head(self.sa3(points, features), layers, dropout=0.4)


class PointNet2SSG(_PointNet2):
    def __init__(self, classes: int = 40, *, normals: bool = False, features: int = 0) -> None:
        features = 3 if normals else features
        sa1 = SingleScale(features, Scale(0.2, 32, (64, 64, 128)))
        sa2 = SingleScale(128, Scale(0.4, 64, (128, 128, 256)))
        super().__init__(classes, sa1, sa2, 256, features)


class PointNet2MSG(_PointNet2):
    chunk_points = 4096

    def __init__(self, classes: int = 40, *, normals: bool = False, features: int = 0) -> None:
        features = 3 if normals else features
        sa1 = MultiScale(
            features,
            Scale(0.1, 16, (32, 32, 64)),
            Scale(0.2, 32, (64, 64, 128)),
            Scale(0.4, 128, (64, 96, 128)),
        )
        sa2 = MultiScale(
            320,
            Scale(0.2, 32, (64, 64, 128)),
            Scale(0.4, 64, (128, 128, 256)),
            Scale(0.8, 128, (128, 128, 256)),
        )
        super().__init__(classes, sa1, sa2, 640, features)
