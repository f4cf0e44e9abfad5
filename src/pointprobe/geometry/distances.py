"""Distances between batches of clouds [B, N, 3], one value a cloud.

All but the count are differentiable, with a zero gradient at zero distance.
They are computed by subtraction.
"""

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from ..errors import InputError
from ..workers import parallel_map
from .dispatch import Array, as_array, empty, has_kernels
from .kernels import search as kernels
from .search import check_coordinates, gather, knn, nearest_point

# The assignment problem takes quadratic memory and about cubic time.
MAX_EMD_POINTS = 8192
# Beyond this many pairs of points, a tree is faster than a sweep along the sorted clouds.
_MOST_SWEPT_PAIRS = 2**36


def l2(a: Tensor, b: Tensor) -> Tensor:
    """The Frobenius norm of ``a - b``. Points correspond by index."""
    return vector_norm((a - b).flatten(1), dim=1)


def linf(a: Tensor, b: Tensor) -> Tensor:
    """The largest change of any coordinate."""
    return (a - b).flatten(1).abs().amax(dim=1)


def point_l2(a: Tensor, b: Tensor) -> Tensor:
    """The longest displacement of any point."""
    return vector_norm(a - b, dim=2).amax(dim=1)


def _squared_gaps(a: Tensor, b: Tensor) -> Tensor:
    check_coordinates(a, b)
    if a.shape[1] * b.shape[1] <= _MOST_SWEPT_PAIRS and _suits_sweep(a, b):
        return torch.from_numpy(_least_gaps(a, b, 1)[..., 0])
    return (a - gather(b, nearest_point(a, b))).square().sum(dim=2)


def chamfer_one_way(a: Tensor, b: Tensor) -> Tensor:
    """The mean, over ``a``, of the *squared* distance to the nearest point of ``b``."""
    return _squared_gaps(a, b).mean(dim=1)


def chamfer(a: Tensor, b: Tensor) -> Tensor:
    """The *sum* of ``chamfer_one_way`` in both directions."""
    return chamfer_one_way(a, b) + chamfer_one_way(b, a)


@torch.no_grad()
def chamfer_matrix(a: Tensor, b: Tensor) -> Tensor:
    """``chamfer`` between every cloud of ``a`` and every cloud of ``b``, without gradients."""
    if not (has_kernels(a) and has_kernels(b)):
        return torch.stack([chamfer(cloud.expand(len(b), -1, -1), b) for cloud in a])
    axes, clouds, result = as_array(a.mT), as_array(b), empty(len(a), len(b))
    parallel_map(lambda i: kernels.chamfers(axes[i], clouds, result[i]), range(len(a)))
    return torch.from_numpy(result)


def hausdorff(a: Tensor, b: Tensor) -> Tensor:
    """The largest, over ``a``, *squared* distance to the nearest point of ``b``; one-way."""
    return _squared_gaps(a, b).amax(dim=1)


def chamfer_and_hausdorff(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Both, with one search fewer."""
    gaps = _squared_gaps(a, b)
    return gaps.mean(dim=1) + chamfer_one_way(b, a), gaps.amax(dim=1)


def changed_points(a: Tensor, b: Tensor) -> Tensor:
    """How many points were added or dropped between ``b`` and ``a``; a moved one counts twice."""

    def count(first: Tensor, second: Tensor) -> int:
        rows = torch.cat([first, second]).add(0.0).numpy(force=True)  # Adding 0 makes -0 into 0.
        signs = np.repeat([1, -1], [len(first), len(second)])
        # Whole rows are slow to sort, and only those whose x comes twice can be equal.
        _, place, copies = np.unique(rows[:, 0], return_inverse=True, return_counts=True)
        is_shared = copies[place] > 1
        shared = rows[is_shared].view(f"V{rows.strides[0]}").ravel()
        kinds = np.unique(shared, return_inverse=True)[1]
        return int(np.abs(np.bincount(kinds, signs[is_shared])).sum() + (~is_shared).sum())

    return a.new_tensor(list(map(count, a, b)))


def emd(a: Tensor, b: Tensor) -> Tensor:
    """The exact earth mover's distance: the *mean unsquared* length of the best matching."""
    # SciPy takes a quarter of a second to import, and only this distance needs it.
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    if a.shape != b.shape or a.shape[1] > MAX_EMD_POINTS:
        raise InputError(
            f"EMD needs clouds of equal size, up to {MAX_EMD_POINTS:,} points; "
            f"got {a.shape[1]:,} and {b.shape[1]:,}"
        )

    firsts, seconds = a.numpy(force=True), b.numpy(force=True)

    def match(index: int) -> Tensor:
        costs = cdist(firsts[index], seconds[index])
        return torch.from_numpy(linear_sum_assignment(costs)[1])

    partners = torch.stack(parallel_map(match, range(len(a)))).to(b.device)
    return vector_norm(a - gather(b, partners), dim=2).mean(dim=1)


def neighbour_distances(points: Tensor, k: int) -> Tensor:
    """The unsquared distance from each point to its ``k`` nearest others: [B, N, k]."""
    if not _suits_sweep(points):
        neighbours = gather(points, knn(points, k + 1)[..., 1:])
        return vector_norm(neighbours - points[:, :, None], dim=3)

    gaps = _least_gaps(points, points, min(k + 1, points.shape[1]))
    return torch.from_numpy(np.sqrt(gaps[..., 1:]))


def _suits_sweep(*clouds: Tensor) -> bool:
    wants_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in clouds)
    return not wants_gradient and all(has_kernels(x) and x.shape[2] == 3 for x in clouds)


def _least_gaps(queries: Tensor, points: Tensor, k: int) -> Array:
    """Each query's ``k`` least squared distances to the points of its cloud: [B, Q, k]."""
    asked, clouds = as_array(queries), as_array(points)
    result = np.empty((*asked.shape[:2], k), np.float32)

    def in_order(cloud: Array, widest_first: Array) -> tuple[Array, Array]:
        order = cloud[:, widest_first[0]].argsort()
        return cloud.T[widest_first].take(order, axis=1), order

    def measure(index: int) -> None:
        cloud, gaps = clouds[index], empty(k, asked.shape[1])
        widest_first = np.argsort(-np.einsum("na,na->a", cloud, cloud))
        axes, order = in_order(asked[index], widest_first)
        others = axes if queries is points else in_order(cloud, widest_first)[0]
        kernels.least_gaps(axes, others.T.copy(), gaps)
        result[index, order] = gaps.T

    parallel_map(measure, range(len(clouds)))
    return result
