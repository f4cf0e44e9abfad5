"""Set abstraction and feature propagation, with the state-dict keys of the originals."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from .... import geometry
from . import pointnet2_utils


def build_shared_mlp(mlp_spec: Sequence[int], bn: bool = True) -> nn.Sequential:
    stack = nn.Sequential()
    for inputs, outputs in pairwise(mlp_spec):
        norm = [nn.BatchNorm2d(outputs)] if bn else []
        stack.extend([nn.Conv2d(inputs, outputs, 1, bias=not bn), *norm, nn.ReLU()])
    return stack


class PointnetSAModuleMSG(nn.Module):
    """Centres [B, npoint, 3] and their features [B, C, npoint], pooled at several radii.

    With ``npoint=None`` the whole cloud is one group, and there are no centres.
    """

    def __init__(
        self,
        npoint: int | None,
        radii: Sequence[Any],
        nsamples: Sequence[Any],
        mlps: Sequence[Sequence[int]],
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__()
        self.npoint = npoint
        self.groupers = nn.ModuleList(
            pointnet2_utils.GroupAll(use_xyz)
            if npoint is None
            else pointnet2_utils.QueryAndGroup(radius, size, use_xyz)
            for radius, size in zip(radii, nsamples, strict=True)
        )
        coordinates = 3 if use_xyz else 0
        self.mlps = nn.ModuleList(
            build_shared_mlp([inputs + coordinates, *widths], bn) for inputs, *widths in mlps
        )

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor | None, Tensor]:
        centres = None
        if self.npoint is not None:
            centres = geometry.gather(xyz, pointnet2_utils.furthest_point_sample(xyz, self.npoint))
        scales = [
            mlp(group(xyz, centres, features)).max(dim=3).values
            for group, mlp in zip(self.groupers, self.mlps, strict=True)
        ]
        return centres, torch.cat(scales, dim=1)


class PointnetSAModule(PointnetSAModuleMSG):
    """The same at one radius."""

    def __init__(
        self,
        mlp: Sequence[int],
        npoint: int | None = None,
        radius: float | None = None,
        nsample: int | None = None,
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    """Carries the features of ``known`` to ``unknown`` [B, n, 3], by inverse distance."""

    def __init__(self, mlp: Sequence[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self,
        unknown: Tensor,
        known: Tensor | None,
        unknow_feats: Tensor | None,  # The original's spelling.
        known_feats: Tensor,
    ) -> Tensor:
        if known is None:
            carried = known_feats.expand(-1, -1, unknown.shape[1])
        else:
            distances, index = pointnet2_utils.three_nn(unknown, known)
            weights = nn.functional.normalize(1 / (distances + 1e-8), p=1, dim=2)
            carried = pointnet2_utils.three_interpolate(known_feats, index, weights)
        parts = [carried] if unknow_feats is None else [carried, unknow_feats]
        return self.mlp(torch.cat(parts, dim=1)[..., None])[..., 0]
