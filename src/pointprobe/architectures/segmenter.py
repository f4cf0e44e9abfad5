"""PointNet++ for parts (Qi et al. 2017), with yanx27/Pointnet_Pointnet2_pytorch's names."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import geometry
from ..errors import InputError
from .layers import Layer, linear, shared
from .network import Network
from .pointnet2 import GlobalLevel, Scale, SingleScale


def interpolated(points: Tensor, centres: Tensor, features: Tensor) -> Tensor:
    """The ``features`` [B, S, C] of each point's three nearest ``centres``, by inverse square."""
    nearest = geometry.knn(centres, 3, queries=points)
    squares = (geometry.gather(centres, nearest) - points[:, :, None]).square().sum(dim=3)
    weights = F.normalize(1 / (squares + 1e-8), p=1, dim=2, eps=1e-30)
    return (geometry.gather(features, nearest) * weights[..., None]).sum(dim=2)


class Propagation(nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.mlp_convs = nn.ModuleList(nn.Conv1d(*io, 1) for io in pairwise(widths))
        self.mlp_bns = nn.ModuleList(map(nn.BatchNorm1d, widths[1:]))

    def forward(self, parts: Sequence[Tensor]) -> Tensor:
        x = torch.cat(list(parts), dim=2)
        for modules in zip(self.mlp_convs, self.mlp_bns, strict=True):
            x = shared(x, Layer.of(modules))
        return x


class PointNet2Segmenter(Network):
    """Maps clouds [B, N, 3] and any one-hot ``categories`` [B, C] to logits [B, N, K]."""

    order_invariant = False

    def __init__(
        self, classes: int = 50, *, categories: int = 0, normals: bool = False, features: int = 0
    ) -> None:
        super().__init__()
        self.categories, self.channels = categories, 3 + (3 if normals else features)
        self.sa1 = SingleScale(self.channels, Scale(0.2, 32, (64, 64, 128)))
        self.sa2 = SingleScale(128, Scale(0.4, 64, (128, 128, 256)))
        self.sa3 = GlobalLevel(256, (256, 512, 1024))
        self.fp3, self.fp2 = Propagation(1280, 256, 256), Propagation(384, 256, 128)
        self.fp1 = Propagation(categories + 3 + self.channels + 128, 128, 128, 128)
        self.conv1, self.bn1 = nn.Conv1d(128, 128, 1), nn.BatchNorm1d(128)
        self.conv2 = nn.Conv1d(128, classes, 1)

    @property
    def declared_interface(self) -> dict[str, Any]:
        category = {"category": "one-hot", "categories": self.categories} if self.categories else {}
        return super().declared_interface | {"point_scores": "bnk"} | category

    def forward(self, points: Any, categories: Tensor | None = None) -> Tensor:
        if not isinstance(points, Tensor):
            rows = [None] * len(points) if categories is None else categories.split(1)
            found = [self(x[None], own)[0] for x, own in zip(points, rows, strict=True)]
            return geometry.stacked(found)  # type: ignore[return-value]
        return self._run(self.with_categories(self._checked(points), categories))

    def with_categories(self, points: Tensor, categories: Tensor | None) -> Tensor:
        """What ``compute`` takes: each point, followed by its cloud's one-hot category."""
        if not self.categories:
            return points
        if categories is None or categories.shape != (len(points), self.categories):
            raise InputError(f"expected one-hot categories [{len(points)}, {self.categories}] too")
        return torch.cat(
            [points, categories.to(points)[:, None].expand(-1, points.shape[1], -1)], 2
        )

    def compute(self, points: Tensor) -> Tensor:
        given, category = points[..., : self.channels], points[..., self.channels :].detach()
        levels = [(given[..., :3], given)]
        for level, count in ((self.sa1, 512), (self.sa2, 128)):
            xyz, features = levels[-1]
            chosen = geometry.farthest_points(xyz, self.scaled(count, points.shape[1]))
            centres = geometry.gather(xyz, chosen)
            levels.append((centres, level(xyz, features, centres)))
        (xyz, _), (fine, fine_features), (coarse, coarse_features) = levels
        whole = self.sa3(coarse, coarse_features)[:, None].expand(-1, coarse.shape[1], -1)
        x = self.fp3([coarse_features, whole])
        x = self.fp2([fine_features, interpolated(fine, coarse, x)])
        x = self.fp1([category, xyz, given, interpolated(xyz, fine, x)])
        x = shared(x, Layer(self.conv1, self.bn1))
        return linear(F.dropout(x, 0.5, self.conv2.training), self.conv2)
