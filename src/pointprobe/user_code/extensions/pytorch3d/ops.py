"""`pytorch3d.ops`. Clouds are [B, N, D], of which the first ``lengths`` [B] points count."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .... import geometry
from ..neighbours import gather_padded, inside_ball, nearest, offsets


class Neighbours(NamedTuple):
    """Squared distances and indices [B, P1, K], and if asked for, the points [B, P1, K, D]."""

    dists: Tensor
    idx: Tensor
    knn: Tensor | None


def knn_points(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> Neighbours:
    """The ``K`` of ``p2`` nearest to each of ``p1``, nearest first. Unused places hold 0."""
    if norm not in (1, 2):
        raise ValueError(f"norm must be 1 or 2, not {norm}")

    def search(points: Tensor, queries: Tensor) -> Tensor:
        if norm == 2:
            return nearest(points, queries, K)[1]
        return torch.cdist(queries, points, p=1).argsort(dim=2, stable=True)[..., :K]

    index = _search_each(search, p1, p2, lengths1, lengths2, K)
    distances, index = _distances(p1, p2, index, norm), index.clamp(min=0)
    return Neighbours(distances, index, knn_gather(p2, index, lengths2) if return_nn else None)


def knn_gather(x: Tensor, idx: Tensor, lengths: Tensor | None = None) -> Tensor:
    """[B, N, U] by [B, L, K] gives [B, L, K, U], with zeros past a cloud's number of points."""
    counts = x.shape[1] if lengths is None else lengths[:, None, None]
    is_unused = torch.arange(idx.shape[2], device=idx.device) >= counts
    return gather_padded(x, idx.masked_fill(is_unused, -1))


def ball_query(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
) -> Neighbours:
    """The first ``K`` of ``p2`` strictly within ``radius`` of each of ``p1``, then index -1."""
    index = _search_each(
        lambda points, centres: inside_ball(points, centres, radius, K),
        *(p1, p2, lengths1, lengths2, K),
    )
    points = gather_padded(p2, index) if return_nn else None
    return Neighbours(_distances(p1, p2, index, 2), index, points)


def sample_farthest_points(
    points: Tensor,
    lengths: Tensor | None = None,
    K: int | Sequence[int] | Tensor = 50,
    random_start_point: bool = False,
) -> tuple[Tensor, Tensor]:
    """The points [B, K, 3] and their indices [B, K]; zeros and -1 where a cloud has too few."""
    counts = torch.as_tensor(K).expand(len(points)).tolist()
    index = torch.full((len(points), max(counts)), -1, device=points.device)
    for row, size in enumerate(_sizes(points, lengths)):
        start = int(torch.randint(size, ())) if random_start_point else 0
        chosen = geometry.farthest_points(points[row, None, :size].roll(-start, 1), counts[row])[0]
        index[row, : len(chosen)] = (chosen + start) % size
    return gather_padded(points, index), index


def _sizes(clouds: Tensor, lengths: Tensor | None) -> list[int]:
    return [clouds.shape[1]] * len(clouds) if lengths is None else lengths.tolist()


@torch.no_grad()
def _search_each(
    search: Callable[[Tensor, Tensor], Tensor],
    queries: Tensor,
    points: Tensor,
    query_lengths: Tensor | None,
    lengths: Tensor | None,
    k: int,
) -> Tensor:
    """Indices [B, Q, k], with -1 in every unused place."""
    index = torch.full((*queries.shape[:2], k), -1, device=points.device)
    if query_lengths is None and lengths is None:
        found = search(points, queries)
        index[..., : found.shape[2]] = found
        return index
    sizes = zip(_sizes(queries, query_lengths), _sizes(points, lengths), strict=True)
    for row, (asked, size) in enumerate(sizes):
        if asked and size:
            found = search(points[row, None, :size], queries[row, None, :asked])[0]
            index[row, :asked, : found.shape[1]] = found
    return index


def _distances(queries: Tensor, points: Tensor, index: Tensor, power: int) -> Tensor:
    distances = offsets(points, queries, index.clamp(min=0)).abs().pow(power).sum(dim=3)
    return distances.masked_fill(index < 0, 0)
