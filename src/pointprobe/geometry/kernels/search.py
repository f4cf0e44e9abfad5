"""Kernels that choose points. Ties go to the lowest index, and every index is in range.

*Axes* are one cloud's coordinates as [3, N].
"""

from typing import Any

import numpy as np

from .simd import (
    LANES,
    above,
    at_least,
    broadcast,
    inlined,
    kernel,
    largest,
    load,
    load_whole,
    lowest_bit,
    maximum,
    multiply_add,
    pick,
    splat,
    splat_index,
    store,
)

Array = np.ndarray


@inlined
def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@inlined
def _without_lowest(bits: Any) -> Any:
    return bits & (bits - np.uint64(1))


@inlined
def _ranks(values: Array, count: int, column: int) -> Any:
    """For a strip of ``values`` [1, count], how many of them are larger than each."""
    strip, ranks, one = load_whole(values, 0, column), splat(0), splat(1)
    for item in range(count):
        ranks = pick(broadcast(values, 0, item), strip, ranks + one, ranks)
    return ranks


@kernel
def top_k(scores: Array, out: Array) -> None:
    """Each row's highest-scoring columns, best first. Rows are padded to whole strips by -inf.

    The k-th largest of some strided maxima bounds the k-th score from below, so only the few
    scores that reach the bound need ranking.
    """
    width, k = scores.shape[1], out.shape[1]
    buckets = min(_round_up(2 * k, LANES), width)
    maxima = np.empty((1, buckets), np.float32)
    values, columns = np.empty((1, width), np.float32), np.empty(width, np.int64)
    ranks, ranked = np.empty_like(values), np.empty(k + 1, np.int64)
    taken, lowest = np.empty_like(ranked), splat(-np.inf)
    for row in range(len(scores)):
        for bucket in range(0, buckets, LANES):
            top = lowest
            for column in range(bucket, width, buckets):
                top = maximum(load_whole(scores, row, column), top)
            store(maxima, 0, bucket, top)
        top = lowest  # The negated bound.
        for bucket in range(0, buckets, LANES):
            negated = splat(0) - load_whole(maxima, 0, bucket)
            top = maximum(pick(splat(k), _ranks(maxima, buckets, bucket), negated, lowest), top)

        count, level = 0, splat(-min(largest(top), np.finfo(np.float32).max))
        for column in range(0, width, LANES):
            bits = at_least(load_whole(scores, row, column), level)
            while bits:
                columns[count] = column + lowest_bit(bits)
                count += 1
                bits = _without_lowest(bits)
        for item in range(count):
            values[0, item] = scores[row, np.uintp(columns[item])]
        for column in range(0, count, LANES):
            store(ranks, 0, column, _ranks(values, count, column))

        for rank in range(k + 1):
            ranked[rank] = taken[rank] = 0
        for item in range(count):  # Place k collects the rest, which saves a branch.
            rank = min(int(ranks[0, item]), k)
            ranked[min(rank + taken[rank], k)] = columns[item]
            taken[rank] += 1
        for rank in range(k):
            out[row, rank] = ranked[rank]


@inlined
def _squared_distances(axes: Array, column: int, points: Array, point: int) -> Any:
    x = load(axes, 0, column) - broadcast(points, point, 0)
    y = load(axes, 1, column) - broadcast(points, point, 1)
    z = load(axes, 2, column) - broadcast(points, point, 2)
    return x * x + y * y + z * z


@kernel
def nearest(query_axes: Array, points: Array, out: Array) -> None:
    """The nearest of ``points`` [M, 3] to each query, into ``out`` [1, N] int32."""
    strip = np.empty((3, LANES), np.float32)
    for column in range(0, out.shape[1], LANES):
        for axis in range(3):
            store(strip, axis, 0, load(query_axes, axis, column))
        best, index = splat(np.inf), splat_index(0)
        for point in range(len(points)):
            distance = _squared_distances(strip, 0, points, point)
            index = pick(best, distance, splat_index(point), index)
            best = pick(best, distance, distance, best)
        store(out, 0, column, index)


@kernel
def chamfers(axes: Array, clouds: Array, out: Array) -> None:
    """The Chamfer distance from one cloud to each of ``clouds`` [n, M, 3], in one pass a pair."""
    size = axes.shape[1]
    padded = np.empty((3, _round_up(size, LANES)), np.float32)
    for column in range(padded.shape[1]):  # Spare lanes repeat the last point.
        padded[:, column] = axes[:, min(column, size - 1)]
    least, zero = np.empty((1, padded.shape[1]), np.float32), splat(0)
    for cloud in range(len(clouds)):
        points, theirs, ours = clouds[cloud], 0.0, 0.0
        least[:] = -np.inf  # Distances are negated, for `maximum` and `largest`.
        for point in range(len(points)):
            x, y, z = (
                broadcast(points, point, 0),
                broadcast(points, point, 1),
                broadcast(points, point, 2),
            )
            top = splat(-np.inf)
            for column in range(0, size, LANES):
                a, b = load_whole(padded, 0, column) - x, load_whole(padded, 1, column) - y
                c = load_whole(padded, 2, column) - z
                gap = zero - multiply_add(a, a, multiply_add(b, b, c * c))
                top = maximum(gap, top)
                store(least, 0, column, maximum(gap, load_whole(least, 0, column)))
            theirs -= largest(top)
        for column in range(size):
            ours -= least[0, column]
        out[cloud] = ours / size + theirs / len(points)


@inlined
def _note_gaps(strip: Array, points: Array, start: int, stop: int, least: Array) -> None:
    """Sort the distances to a run of ``points`` into the strip's ``least`` [k, LANES]."""
    if len(least) == 1:  # Then it can stay in registers.
        best = load_whole(least, 0, 0)
        for point in range(start, stop):
            gap = _squared_distances(strip, 0, points, point)
            best = pick(best, gap, gap, best)
        store(least, 0, 0, best)
        return
    for point in range(start, stop):
        gap = _squared_distances(strip, 0, points, point)
        for rank in range(len(least)):
            held = load_whole(least, rank, 0)
            store(least, rank, 0, pick(held, gap, gap, held))
            gap = maximum(held, gap)


@kernel
def least_gaps(query_axes: Array, points: Array, out: Array) -> None:
    """Each query's least squared distances to ``points`` [M, 3], into ``out`` [k, N].

    Both are sorted by x, so a strip of queries looks outwards only until x alone is too far.
    """
    count, first = out.shape[1], 0
    run = max(32 // len(out), 1)  # Points between two checks of whether to stop.
    least, strip = np.empty((len(out), LANES), np.float32), np.empty((3, LANES), np.float32)
    for column in range(0, count, LANES):
        for lane in range(LANES):  # Spare lanes repeat the last query.
            for axis in range(3):
                strip[axis, lane] = query_axes[axis, min(column + lane, count - 1)]
        least[:] = np.inf
        while first < len(points) and points[first, 0] < strip[0, 0]:
            first += 1
        for start, stop, step in ((first, len(points), run), (first - 1, -1, -run)):
            for point in range(start, stop, step):
                along = load_whole(strip, 0, 0) - broadcast(points, point, 0)
                is_outside = step < 0 or points[point, 0] > strip[0, LANES - 1]
                if is_outside and not above(load_whole(least, len(out) - 1, 0), along * along):
                    break
                low = point if step > 0 else point + 1 - run
                _note_gaps(strip, points, max(low, 0), min(low + run, len(points)), least)
        for rank in range(len(out)):
            store(out, rank, column, load_whole(least, rank, 0))


@kernel
def farthest(axes: Array, points: Array, out: Array) -> None:
    """Farthest-point sampling from ``out[0]``. No index repeats, even among duplicate points."""
    count = len(points)
    gaps = np.empty((1, _round_up(count, LANES)), np.float32)
    for point in range(gaps.shape[1]):
        gaps[0, point] = np.inf if point < count else -1
    chosen = out[0]
    for step in range(len(out)):
        out[step], gaps[0, chosen] = chosen, -1
        top = splat(-1)
        for column in range(0, count, LANES):
            gap, distance = (
                load_whole(gaps, 0, column),
                _squared_distances(axes, column, points, chosen),
            )
            gap = pick(gap, distance, distance, gap)
            store(gaps, 0, column, gap)
            top = maximum(gap, top)
        top = splat(largest(top))
        for column in range(0, count, LANES):
            bits = at_least(load_whole(gaps, 0, column), top)
            if bits:
                chosen = column + lowest_bit(bits)
                break


@kernel
def ball(axes: Array, centres: Array, radius_squared: float, out: Array) -> None:
    """The first points within the radius of each centre; ``out`` keeps its filling after them."""
    limit, size = splat(radius_squared), axes.shape[1]
    for centre in range(len(centres)):
        count = 0
        for column in range(0, size, LANES):
            bits = at_least(limit, _squared_distances(axes, column, centres, centre))
            while bits and count < out.shape[1] and column + lowest_bit(bits) < size:
                out[centre, count] = column + lowest_bit(bits)
                count += 1
                bits = _without_lowest(bits)
            if count == out.shape[1]:
                break
