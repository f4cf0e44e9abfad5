"""The searches among points. No index that they return is out of range, even for NaN."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_POINTS_AT_ONCE = 256


def _whole_row(size: int) -> dict[str, int]:
    """Launch settings for a kernel that holds a row of ``size`` values in registers."""
    width = max(triton.next_power_of_2(size), 32)
    return {"WIDTH": width, "num_warps": max(width // 1024, 1)}


def _indices(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.int64)


@triton.jit
def _squared_distances(xs, ys, zs, point):
    x, y, z = xs - tl.load(point), ys - tl.load(point + 1), zs - tl.load(point + 2)
    return x * x + y * y + z * z


@triton.jit
def _coordinates(points, inside):
    return tl.load(points, inside), tl.load(points + 1, inside), tl.load(points + 2, inside)


@triton.jit
def _top_k(scores, offsets, result, queries, size, k, WIDTH: tl.constexpr):
    row, places = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    values = tl.load(scores + row * size + places, places < size, -float("inf"))
    values -= tl.load(offsets + row // queries * size + places, places < size, 0.0)
    for rank in range(k):
        best = tl.min(tl.where(values == tl.max(values), places, size - 1))
        tl.store(result + row * k + rank, best)
        values = tl.where(places == best, -float("inf"), values)


def top_k(scores: Tensor, offsets: Tensor, k: int) -> Tensor:
    """The places of the ``k`` highest of ``scores`` [B, Q, N] less ``offsets`` [B, 1, N]."""
    count, queries, size = scores.shape
    result = _indices(scores, count, queries, k)
    _top_k[(count * queries,)](
        scores.contiguous(), offsets.contiguous(), result, queries, size, k, **_whole_row(size)
    )
    return result


@triton.jit
def _farthest(points, start, result, size, count, WIDTH: tl.constexpr):
    cloud, places = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    points += cloud * size * 3
    xs, ys, zs = _coordinates(points + 3 * places, places < size)
    gaps = tl.where(places < size, float("inf"), -2.0)
    chosen = tl.load(start + cloud).to(tl.int32)
    for rank in range(count):
        tl.store(result + cloud * count + rank, chosen)
        gaps = tl.minimum(gaps, _squared_distances(xs, ys, zs, points + 3 * chosen))
        gaps = tl.where(places == chosen, -1.0, gaps)
        chosen = tl.minimum(tl.argmax(gaps, 0), size - 1)


def farthest_points(points: Tensor, count: int, start: Tensor) -> Tensor:
    result, size = _indices(points, len(points), count), points.shape[1]
    settings = _whole_row(size)
    settings["num_warps"] *= 4  # Its steps follow one another, so each must be short.
    _farthest[(len(points),)](
        points.contiguous(), start.contiguous(), result, size, count, **settings
    )
    return result


@triton.jit
def _ball(points, centres, result, size, balls, k, limit, WIDTH: tl.constexpr):
    ball, found = tl.program_id(0).to(tl.int64), 0
    points += ball // balls * size * 3
    for start in range(0, size, WIDTH):
        places = start + tl.arange(0, WIDTH)
        xs, ys, zs = _coordinates(points + 3 * places, places < size)
        inside = (_squared_distances(xs, ys, zs, centres + 3 * ball) <= limit) & (places < size)
        slots = found + tl.cumsum(inside.to(tl.int32), 0) - 1
        tl.store(result + ball * k + slots, places, inside & (slots < k))
        found += tl.sum(inside.to(tl.int32))


def ball_query(points: Tensor, centres: Tensor, radius: float, k: int) -> Tensor:
    count, balls, _ = centres.shape
    result = _indices(points, count, balls, k).fill_(-1)
    clouds = points.contiguous(), centres.contiguous()
    _ball[(count * balls,)](
        *clouds, result, points.shape[1], balls, k, float(radius**2), _POINTS_AT_ONCE, num_warps=1
    )
    return result


@triton.jit
def _nearest(queries, points, result, count, size, WIDTH: tl.constexpr):
    blocks = tl.cdiv(count, WIDTH)
    cloud = (tl.program_id(0) // blocks).to(tl.int64)
    places = tl.program_id(0) % blocks * WIDTH + tl.arange(0, WIDTH)
    xs, ys, zs = _coordinates(queries + 3 * (cloud * count + places), places < count)
    least, nearest = tl.full([WIDTH], float("inf"), tl.float32), tl.zeros([WIDTH], tl.int32)
    for other in range(size):
        gaps = _squared_distances(xs, ys, zs, points + 3 * (cloud * size + other))
        nearest = tl.where(gaps < least, other, nearest)
        least = tl.minimum(gaps, least)
    tl.store(result + cloud * count + places, nearest, places < count)


def nearest_point(queries: Tensor, points: Tensor) -> Tensor:
    clouds, count, _ = queries.shape
    result = _indices(points, clouds, count)
    _nearest[(clouds * triton.cdiv(count, _POINTS_AT_ONCE),)](
        queries.contiguous(), points.contiguous(), result, count, points.shape[1], _POINTS_AT_ONCE
    )
    return result
