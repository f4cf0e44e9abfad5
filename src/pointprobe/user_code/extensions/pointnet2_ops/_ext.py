"""The compiled part alone, for repositories that carry their own copy of the Python around it."""

from torch import Tensor

from . import pointnet2_utils

furthest_point_sampling = pointnet2_utils.furthest_point_sample
gather_points = group_points = pointnet2_utils.gather_operation
three_interpolate = pointnet2_utils.three_interpolate


def ball_query(new_xyz: Tensor, xyz: Tensor, radius: float, nsample: int) -> Tensor:
    return pointnet2_utils.ball_query(radius, nsample, xyz, new_xyz)


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """At this level the distances are squared."""
    distances, index = pointnet2_utils.three_nn(unknown, known)
    return distances.square(), index


def gather_points_grad(gradient: Tensor, index: Tensor, size: int) -> Tensor:
    """From the gradient [B, C, ...] of a gather by [B, ...] to its source's, [B, C, size]."""
    columns = gradient.flatten(2)
    places = index.flatten(1)[:, None].long().expand_as(columns)
    return columns.new_zeros(*columns.shape[:2], size).scatter_add_(2, places, columns)


group_points_grad = gather_points_grad


def three_interpolate_grad(gradient: Tensor, index: Tensor, weight: Tensor, size: int) -> Tensor:
    return gather_points_grad(gradient[..., None] * weight[:, None], index, size)
