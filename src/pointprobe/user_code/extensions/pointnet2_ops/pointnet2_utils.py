"""Sampling, grouping and interpolation. Indices are int32."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from .... import geometry
from ..neighbours import inside_ball, nearest

# Sampling takes a point of at most this squared norm for padding.
_PADDING = 1e-3


@torch.no_grad()
def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """[B, npoint], from index 0. Once a cloud is used up, its first real point repeats."""
    is_real = xyz.square().sum(dim=2) > _PADDING
    # A copy of the start is never the farthest while any other point is left.
    index = geometry.farthest_points(torch.where(is_real[..., None], xyz, xyz[:, :1]), npoint)
    is_kept = is_real.gather(1, index)
    is_kept[:, 0] = True
    missing = (0, npoint - index.shape[1])
    first_real = is_real.int().argmax(dim=1, keepdim=True)
    return torch.where(pad(is_kept, missing), pad(index, missing), first_real).int()


def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    """[B, C, N] by [B, ...] gives [B, C, ...]."""
    return geometry.gather(features.mT, idx).movedim(-1, 1).contiguous()


grouping_operation = gather_operation


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    """[B, S, nsample], without the boundary. A short group repeats its first; an empty one, 0."""
    index = inside_ball(xyz, new_xyz, radius, nsample)
    return torch.where(index < 0, index[..., :1].clamp(min=0), index).int()


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Unsquared distances and indices [B, n, 3]; infinity and 0 where too few are known."""
    distances, index = nearest(known, unknown, 3)
    missing = (0, 3 - index.shape[2])
    return pad(distances, missing, value=torch.inf), pad(index, missing).int()


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """The weighted sums [B, C, n] of features [B, C, m], by indices and weights [B, n, 3]."""
    return (gather_operation(features, idx) * weight[:, None]).sum(dim=3)


class QueryAndGroup(nn.Module):
    """Each ball's offsets from its centre, then its features: [B, 3 + C, S, nsample]."""

    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius, self.nsample, self.use_xyz = radius, nsample, use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        index = ball_query(self.radius, self.nsample, xyz, new_xyz)
        offsets = gather_operation(xyz.mT, index) - new_xyz.mT[..., None]
        if features is None:
            return offsets
        return _joined(offsets, gather_operation(features, index), self.use_xyz)


class GroupAll(nn.Module):
    """The whole cloud as one group, not centred: [B, 3 + C, 1, N]."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(
        self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None
    ) -> Tensor:
        channels = xyz.mT if features is None else _joined(xyz.mT, features, self.use_xyz)
        return channels[:, :, None]


def _joined(coordinates: Tensor, features: Tensor, use_xyz: bool) -> Tensor:
    return torch.cat([coordinates, features], dim=1) if use_xyz else features
