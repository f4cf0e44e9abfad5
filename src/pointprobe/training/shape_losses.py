"""Terms that keep a generated cloud tidy. Each gives one value a cloud."""

import math

import torch
from torch import Tensor
from torch.linalg import vector_norm

from .. import geometry

OUTLIER_NEIGHBOURS = 20
# The share of a cloud's points, and the squared radius, of each size of patch.
PATCHES = (0.004, 0.006, 0.008, 0.010, 0.012)


def outlier_and_uniformity(points: Tensor) -> tuple[Tensor, Tensor]:
    """AdvGCGAN's two losses, which share one search for neighbours.

    The first is the mean squared distance to the farthest of a point's 20 nearest neighbours. The
    second compares the mean spacing in patches with that of as many points spread over a disc.
    """
    size = points.shape[1]
    neighbours = geometry.knn(points, OUTLIER_NEIGHBOURS + 1)[..., [1, -1]]
    spacing, reach = vector_norm(
        geometry.gather(points, neighbours) - points[:, :, None], dim=3
    ).mT.unbind(1)
    centres = geometry.gather(points, geometry.farthest_points(points, max(size // 20, 1)))
    even, terms = math.sqrt(math.pi / size), []
    for share in PATCHES:
        members = geometry.ball_query(points, centres, share**0.5, max(int(share * size), 1))
        gaps = geometry.gather(spacing[..., None], members.clamp(min=0))[..., 0] * (members >= 0)
        mean = gaps.sum(dim=2) / (members >= 0).sum(dim=2).clamp(min=1)
        terms.append((100 * share) ** 2 * (mean - even).square().mean(dim=1) / even)
    return reach.square().mean(dim=1), torch.stack(terms).mean(dim=0)


def gaps_to(a: Tensor, b: Tensor) -> Tensor:
    """The unsquared distance from each point of ``a`` to the nearest of ``b``: [B, N]."""
    return vector_norm(a - geometry.gather(b, geometry.nearest_point(a, b)), dim=2)


def mismatch(made: Tensor, real: Tensor) -> Tensor:
    """Unsquared Chamfer, which keeps surfaces thin, and a push against the clumps that it allows.

    Gaps between two random halves of a cloud stand for its spacing, at a quarter of the cost.
    """

    def spacing(points: Tensor) -> Tensor:
        return gaps_to(*points[:, torch.randperm(points.shape[1])].tensor_split(2, dim=1))

    usual = spacing(real).mean(dim=1, keepdim=True) * (real.shape[1] / made.shape[1]) ** 0.5
    crowding = (0.9 * usual - spacing(made)).clamp(min=0).mean(dim=1)
    uncovered = gaps_to(real, made)  # Its square pulls points to thin parts, such as legs.
    return gaps_to(made, real).mean(dim=1) + (uncovered + 8 * uncovered**2).mean(dim=1) + crowding
