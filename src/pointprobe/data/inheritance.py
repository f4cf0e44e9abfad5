"""The features of points that were moved, added or dropped."""

from dataclasses import replace

from torch import Tensor

from .. import geometry
from ..geometry import Clouds
from .dataset import Dataset


def inherited(points: Tensor, clean: Tensor, features: Tensor, keeps_order: bool) -> Tensor:
    """Features [B, M, F] for ``points`` [B, M, 3], from those [B, N, F] of the ``clean`` clouds.

    Where points correspond by index, each keeps its own. Otherwise it takes those of the nearest
    clean point, which is itself unless it was added or moved.
    """
    if keeps_order and points.shape[1] == clean.shape[1]:
        return features
    return geometry.gather(features, geometry.nearest_point(points.detach(), clean))


def with_points(data: Dataset, points: Clouds, *, keeps_order: bool = True) -> Dataset:
    """``data``, with another version of each cloud and the features that it inherits."""
    if data.point_labels is not None and not (
        keeps_order and list(map(len, points)) == list(map(len, data.points))
    ):
        data = replace(data, point_labels=None)  # Nothing says which point is which.
    if data.features is None or points is data.points:
        return replace(data, points=points)
    if points is data.clean and data.clean_features is not None:
        return replace(data, points=points, features=data.clean_features)
    features = [
        inherited(after[None], before[None], own[None], keeps_order)[0]
        for after, before, own in zip(points, data.points, data.features, strict=True)
    ]
    return replace(data, points=points, features=geometry.stacked(features))
