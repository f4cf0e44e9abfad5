"""Searches among points. They return int64 indices, carry no gradient, and use linear memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..workers import parallel_map, shares, spans
from .affine import Product
from .dispatch import as_array, as_rows, empty, filled, has_gpu_kernels, has_kernels
from .kernels import search as kernels
from .kernels.simd import LANES

# Entries of a distance matrix held at once: by the plain definitions, and in cache by the kernels.
_PLAIN_ENTRIES, _GPU_ENTRIES = 2**24, 2**27
_CACHED_ENTRIES = 96 * 1024
# Beyond this many pairs of points, a tree is far faster than comparing them all.
_MOST_PAIRS = 2**28
# The GPU's kernels for neighbours and for sampling hold a whole cloud in registers.
_MOST_HELD_POINTS = 8192


def gather(x: Tensor, index: Tensor) -> Tensor:
    """Each cloud's rows by its own indices: [B, N, C], [B, ...] -> [B, ..., C]."""
    starts = torch.arange(len(x), device=x.device)[:, None] * x.shape[1]
    rows = x.flatten(0, 1).index_select(0, (index.flatten(1) + starts).flatten())
    return rows.view(*index.shape, x.shape[2])


def knn(x: Tensor, k: int, queries: Tensor | None = None) -> Tensor:
    """The ``k`` points of ``x`` [B, N, C] nearest to each query, nearest first: [B, Q, min(k, N)].

    The queries are by default ``x`` itself. Distances are compared through a matrix product of the
    centred cloud, so points that tie to within rounding may swap.
    """
    count, size, _ = x.shape
    k, queries = min(k, size), x if queries is None else queries
    if not has_kernels(x):
        centre = x.detach().mean(dim=1, keepdim=True)
        x, queries = x.detach() - centre, queries.detach() - centre
        halves = x.square().sum(dim=2)[:, None] / 2
        if has_gpu_kernels(x) and size <= _MOST_HELD_POINTS:
            return _by_blocks(queries, size, lambda block: _gpu().top_k(block @ x.mT, halves, k))
        return _by_blocks(queries, size, lambda block: (block @ x.mT - halves).topk(k).indices)

    if x.shape[2] == 3 and size * queries.shape[1] > _MOST_PAIRS:
        return _by_tree(x, queries, k)
    clouds, result = as_array(x), empty(count, queries.shape[1], k, dtype=torch.int64)
    padded, others = -(-size // LANES) * LANES, as_array(queries)

    def search(cloud: int) -> None:
        points, closeness = filled(0, padded, x.shape[2]), filled(-np.inf, padded)
        centre = np.einsum("nc->c", clouds[cloud]) / size
        np.subtract(clouds[cloud], centre, out=points[:size])
        closeness[:size] = np.einsum("nc,nc->n", points[:size], points[:size]) / -2
        asked = points if queries is x else others[cloud] - centre
        scores = Product(points.T, closeness)
        parallel_map(
            lambda rows: kernels.top_k(scores(asked[rows]), result[cloud, rows]),
            spans(result.shape[1], max(_CACHED_ENTRIES // size, 48)),
        )

    parallel_map(search, range(count))
    return torch.from_numpy(result)


def top_k(scores: Tensor, k: int) -> Tensor:
    """The places of the ``k`` highest of ``scores`` [..., N], highest first: [..., k]."""
    if not has_kernels(scores):
        return scores.topk(k).indices
    if missing := -scores.shape[-1] % LANES:
        scores = pad(scores, (0, missing), value=-torch.inf)
    rows = as_rows(scores)
    result = empty(len(rows), k, dtype=torch.int64)
    parallel_map(lambda part: kernels.top_k(rows[part], result[part]), shares(len(rows), 256))
    return torch.from_numpy(result).view(*scores.shape[:-1], k)


def nearest_point(queries: Tensor, points: Tensor) -> Tensor:
    """The nearest of ``points`` [B, M, 3] to each of ``queries`` [B, N, 3]: [B, N]."""
    check_coordinates(queries, points)
    if has_gpu_kernels(queries) and has_gpu_kernels(points):
        return _gpu().nearest_point(queries, points)
    if not (has_kernels(queries) and has_kernels(points)):
        return _by_blocks(queries, points.shape[1], lambda block: _squared(block, points).argmin(2))
    if points.shape[1] * queries.shape[1] > _MOST_PAIRS:
        return _by_tree(points, queries, 1)[..., 0]
    axes, clouds = as_array(queries.mT), as_array(points)
    result = empty(len(axes), 1, queries.shape[1], dtype=torch.int32)
    parallel_map(lambda i: kernels.nearest(axes[i], clouds[i], result[i]), range(len(axes)))
    return torch.from_numpy(result[:, 0]).long()


def farthest_points(points: Tensor, count: int, start: Tensor | None = None) -> Tensor:
    """Farthest-point sampling without repeats: [B, N, 3] -> [B, min(count, N)].

    It begins at the indices ``start`` [B], by default 0.
    """
    check_coordinates(points, points)
    count = min(count, points.shape[1])
    if has_gpu_kernels(points) and points.shape[1] <= _MOST_HELD_POINTS:
        first = points.new_zeros(len(points), dtype=torch.int64) if start is None else start
        return _gpu().farthest_points(points, count, first)
    if not has_kernels(points):
        points = points.detach()
        gaps = torch.full_like(points[..., 0], torch.inf)
        chosen = [torch.zeros_like(gaps[:, :1]).long() if start is None else start[:, None]]
        for _ in range(count - 1):
            distances = _squared(gather(points, chosen[-1]), points)[:, 0]
            gaps = gaps.minimum(distances).scatter(1, chosen[-1], -1.0)
            chosen.append(gaps.argmax(dim=1, keepdim=True))
        return torch.cat(chosen, dim=1)
    axes, clouds = as_array(points.mT), as_array(points)
    result = empty(len(axes), count, dtype=torch.int64)
    result[:, :1] = 0 if start is None else start[:, None].numpy()
    parallel_map(lambda i: kernels.farthest(axes[i], clouds[i], result[i]), range(len(axes)))
    return torch.from_numpy(result)


def ball_query(points: Tensor, centres: Tensor, radius: float, k: int) -> Tensor:
    """The first ``k`` of ``points`` [B, N, 3], by index, within ``radius`` of each centre.

    ``centres`` is [B, S, 3] and the result [B, S, min(k, N)], where -1 marks an unused place.
    The boundary is inside.
    """
    check_coordinates(centres, points)
    size = points.shape[1]
    k = min(k, size)
    if has_gpu_kernels(points) and has_gpu_kernels(centres):
        return _gpu().ball_query(points, centres, radius, k)
    if not (has_kernels(points) and has_kernels(centres)):

        def first_inside(block: Tensor) -> Tensor:
            order = torch.arange(size, device=points.device)
            ranks = torch.where(_squared(block, points) <= radius**2, order, size)
            first = ranks.topk(k, largest=False).values
            return first.masked_fill(first == size, -1)

        return _by_blocks(centres, size, first_inside)
    axes, middles = as_array(points.mT), as_array(centres)
    result = filled(-1, *centres.shape[:2], k, dtype=torch.int64)
    parallel_map(
        lambda i: kernels.ball(axes[i], middles[i], float(radius**2), result[i]), range(len(axes))
    )
    return torch.from_numpy(result)


def _gpu() -> Any:
    from .gpu import search

    return search


def _by_tree(points: Tensor, queries: Tensor, k: int) -> Tensor:
    from scipy.spatial import KDTree  # SciPy is slow to import.

    def search(cloud: int) -> np.ndarray:
        tree = KDTree(as_array(points[cloud]), balanced_tree=False)
        return tree.query(as_array(queries[cloud]), range(1, k + 1))[1]

    return torch.from_numpy(np.stack(parallel_map(search, range(len(points))))).long()


def check_coordinates(a: Tensor, b: Tensor) -> None:
    if any(x.ndim != 3 or x.shape[2] != 3 or x.shape[1] == 0 for x in (a, b)) or len(a) != len(b):
        raise ValueError(f"expected batches [B, N, 3], got {list(a.shape)} and {list(b.shape)}")


def _squared(a: Tensor, b: Tensor) -> Tensor:
    x, y, z = (a[:, :, None, axis] - b[:, None, :, axis] for axis in range(3))
    return x * x + y * y + z * z


@torch.no_grad()
def _by_blocks(queries: Tensor, size: int, search: Callable[[Tensor], Tensor]) -> Tensor:
    entries = _GPU_ENTRIES if queries.is_cuda else _PLAIN_ENTRIES
    rows = max(entries // (len(queries) * size), 1)
    return torch.cat([search(block) for block in queries.split(rows, dim=1)], dim=1)
