"""Corrupting batches, lists and data sets."""

from dataclasses import replace
from typing import overload
from zlib import crc32

import torch

from .. import geometry
from ..data import Dataset
from ..errors import InputError, check_whole, look_up
from ..geometry import Clouds
from ..randomness import cloud_random
from .cloud import Cloud
from .registry import BENCHMARKS, CORRUPTIONS, check_severity


@overload
def corrupt(clouds: Dataset, name: str, severity: int = 3, seed: int = 0) -> Dataset: ...
@overload
def corrupt(clouds: Clouds, name: str, severity: int = 3, seed: int = 0) -> Clouds: ...
def corrupt(
    clouds: Clouds | Dataset, name: str, severity: int = 3, seed: int = 0
) -> Clouds | Dataset:
    """Apply a corruption of ModelNet-C (Ren et al. 2022) or ModelNet40-C (Sun et al. 2022).

    Args:
        clouds: In the common frame: z up, within the unit sphere. The points of a ``Dataset``
            keep their features, and a point that is added takes those of the nearest. They keep
            their labels too, and a point that is added is ignored.
        name: A corruption of ``pointprobe list``, such as "jitter", "drop-local" or "lidar".
        severity: From 1 to 5. Numbers of points are scaled by N / 1,024.
        seed: A cloud's draws depend on this and on its position, but not on the other clouds.

    Shapes:
        A batch [B, N, 3] gives a batch [B, M, 3], a list of [N, 3] a list, and a ``Dataset``
        another. M depends only on N, the name and the severity. The dtype and device are kept,
        and no gradient flows.

    Example:
        >>> import pointprobe as pp
        >>> x = pp.load_data("shapes", limit=2).points
        >>> pp.corrupt(x, "drop-global", severity=3, seed=0).shape
        torch.Size([2, 512, 3])
    """
    if not isinstance(name, str) or name in BENCHMARKS:
        raise InputError(f"name one corruption, such as 'jitter', not {name!r}")
    look_up("corruption", name, CORRUPTIONS)
    check_severity(severity)
    check_whole("seed", seed, 0)
    if isinstance(clouds, Dataset):
        return corrupted_set(clouds, name, severity, seed)
    points = corrupted_set(Dataset(clouds), name, severity, seed).points
    return points if isinstance(clouds, torch.Tensor) else list(points)


def corrupted_set(data: Dataset, name: str, severity: int, seed: int, first: int = 0) -> Dataset:
    """``first`` is the position of the first cloud in the whole set."""
    function, levels = CORRUPTIONS[name]
    points, rows, labels = [], [], []
    for position, clean in enumerate(data.points, first):
        cloud = Cloud.of(clean.detach().cpu().double().numpy())
        random = cloud_random(seed, position, crc32(name.encode()), severity)
        cloud = function(cloud, levels[severity - 1], random)
        points.append(torch.tensor(cloud.points).to(clean))
        rows.append(torch.from_numpy(cloud.rows))
        if data.point_labels is not None:
            labels.append(
                torch.from_numpy(cloud.labels(data.point_labels[position - first].numpy()))
            )
    features = None
    if data.features is not None:
        features = geometry.stacked([own[at] for own, at in zip(data.features, rows, strict=True)])
    return derived(data, geometry.stacked(points), features, labels or None)


def derived(
    data: Dataset, points: Clouds, features: Clouds | None, point_labels: Clouds | None = None
) -> Dataset:
    """``data`` with other points. Its own become the clean ones, by which models place them."""
    if data.clean is None:
        data = replace(data, clean=data.points, clean_features=data.features)
    return replace(data, points=points, features=features, point_labels=point_labels)
