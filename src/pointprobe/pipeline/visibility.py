"""How visible an attack is, as GeoA3 (Wen et al. 2020) and HiT-ADV (Lou et al. 2024) measure it.

Each maps batches [B, N, 3] to one value a cloud, and lower is less visible. The papers take the
clean clouds' normals from their meshes; here they are estimated from the points.
"""

import math

import torch
from torch import Tensor

from .. import geometry
from ..attacks.methods.curvature import curvatures, nearest_others
from ..errors import check_whole

# Of the unit disc's area: the balls in which uniformity is measured.
_BALL_SHARES = (0.016, 0.024, 0.032, 0.04, 0.048)


def _neighbours(points: Tensor, k: int) -> Tensor:
    check_whole("k", k, 1)
    # In float32, the search can take a point's close neighbour for the point itself.
    return nearest_others(points.double(), k)


def curvature(attacked: Tensor, clean: Tensor, k: int = 16) -> Tensor:
    """The mean squared change of curvature, from the nearest clean point (GeoA3).

    A point's curvature is the mean absolute cosine between its normal and the directions to its
    k neighbours. An attacked point takes the normal of the nearest clean one.
    """
    normals, nearest = geometry.estimate_normals(clean), geometry.nearest_point(attacked, clean)
    before = curvatures(clean, normals, _neighbours(clean, k)).gather(1, nearest)
    after = curvatures(attacked, geometry.gather(normals, nearest), _neighbours(attacked, k))
    return (after - before).square().mean(dim=1)


def curvature_spread(attacked: Tensor, clean: Tensor, k: int = 4) -> Tensor:
    """CSD: the L2 norm of the change in how much curvature varies around each point (HiT-ADV).

    The variation is the standard deviation over a point's k neighbours. Points correspond by
    index, and keep their clean normals.
    """
    check_whole("k", k, 2)
    normals = geometry.estimate_normals(clean)

    def spread(points: Tensor) -> Tensor:
        neighbours = _neighbours(points, k)
        own = curvatures(points, normals, neighbours)
        return geometry.gather(own[..., None], neighbours)[..., 0].std(dim=2)

    return geometry.l2(spread(attacked), spread(clean))


def knn_distance(points: Tensor, k: int = 4) -> Tensor:
    """How far the outliers lie from their neighbours (Tsai et al. 2020, with HiT-ADV's k).

    A point's spacing is its mean squared distance to k neighbours. This is the mean spacing, with
    zero for every point but those more than 1.05 standard deviations above the cloud's mean.
    """
    check_whole("k", k, 1)
    spacing = geometry.neighbour_distances(points, k).square().mean(dim=2)
    deviation, mean = torch.std_mean(spacing, dim=1, keepdim=True)
    return (spacing * (spacing > mean + 1.05 * deviation)).mean(dim=1)


def uniformity(points: Tensor, k: int = 5) -> Tensor:
    """How unevenly the points are spaced, in balls of five sizes (GeoA3's, with HiT-ADV's k).

    Each ball should hold a set number of points, and is filled up with copies of its first. Each
    point's mean distance to k neighbours is compared with that of evenly spread points. With k=5,
    a cloud of under 375 points has too few for the smallest ball, and gets no value.
    """
    check_whole("k", k, 1)
    count, size, _ = points.shape
    if int(size * _BALL_SHARES[0]) <= k:
        return points.new_full((count,), torch.nan)
    centres = geometry.gather(points, geometry.farthest_points(points, size // 20))
    terms = []
    for share in _BALL_SHARES:
        members = geometry.ball_query(points, centres, math.sqrt(share), int(size * share))
        balls = geometry.gather(points, members.where(members >= 0, members[..., :1]))
        spacing = geometry.neighbour_distances(balls.flatten(0, 1), k).mean(dim=2).view(count, -1)
        even = math.sqrt(math.pi * share / members.shape[2])
        terms.append((100 * share) ** 2 * (spacing - even).square().mean(dim=1) / even)
    return torch.stack(terms).mean(dim=0)
