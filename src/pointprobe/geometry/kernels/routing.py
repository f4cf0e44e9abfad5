"""Kernels that move activations to a pool, and gradients back to the rows that won it."""

import numpy as np

from .simd import (
    LANES,
    above,
    broadcast,
    kernel,
    load,
    load_whole,
    maximum,
    multiply_add,
    pick,
    pick_bits,
    splat,
    splat_index,
    store,
)

Array = np.ndarray
# As many tables of 16 strips as fit in the first-level cache, and in one word of sign bits.
_TABLES = min(8, LANES // 4)
TABLE_ROWS = 16 * _TABLES


@kernel
def gate(gradient: Array, activation: Array, slope: float, out: Array) -> None:
    """Take ``gradient`` back through the leaky ReLU whose output was ``activation``."""
    leak, zero = splat(slope), splat(0)
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            value = load(gradient, row, column)
            store(out, row, column, pick(load(activation, row, column), zero, value, value * leak))


@kernel
def note_signs(activation: Array, signs: Array) -> None:
    """One bit a channel in ``signs`` [rows, strips], set where the activation is positive."""
    zero = splat(0)
    for row in range(len(activation)):
        for strip in range(signs.shape[1]):
            signs[row, strip] = above(load(activation, row, strip * LANES), zero)


@kernel
def gate_by_signs(gradient: Array, signs: Array, rows: Array) -> None:
    """Take the gradient of the given ``rows`` back through a ReLU, in place."""
    zero = splat(0)
    for place in range(len(rows)):
        for strip in range(signs.shape[1]):
            value = load(gradient, place, strip * LANES)
            store(gradient, place, strip * LANES, pick_bits(signs[rows[place], strip], value, zero))


@kernel
def winning_rows(winner: Array, gradient: Array, count: int) -> tuple[Array, Array]:
    """The rows that receive a gradient, in order, and each one's place in that list."""
    hits = np.zeros(count, np.int32)
    for group in range(len(winner)):
        for channel in range(winner.shape[1]):
            hits[np.uintp(winner[group, channel])] |= gradient[group, channel] != 0
    rows, place, found = np.empty(count, np.int64), np.empty(count, np.int32), 0
    for row in range(count):
        rows[found], place[row] = row, found
        found += hits[row]
    return rows[:found], place


@kernel
def unpool(
    winner: Array, place: Array, gradient: Array, source: Array, out: Array, to_weights: bool
) -> None:
    """The sparse backward pass of linear-then-max, added to ``out``.

    From the weights (``source``) to the winning rows, or with ``to_weights`` the other way.
    """
    live = np.empty(winner.shape[1], np.int64)
    for group in range(len(winner)):
        count = 0
        for channel in range(winner.shape[1]):  # Listed first, as a branch would mispredict.
            live[count] = channel
            count += gradient[group, channel] != 0
        for item in range(count):
            channel = live[item]
            row = np.int64(place[np.uintp(winner[group, np.uintp(channel)])])
            read, write = (row, channel) if to_weights else (channel, row)
            scale = broadcast(gradient, group, channel)
            for column in range(0, out.shape[1], LANES):
                total = multiply_add(scale, load(source, read, column), load(out, write, column))
                store(out, write, column, total)


@kernel
def spread_mean(signs: Array, gradient: Array, slope: float, out: Array) -> None:
    """Give each row ``gradient`` [1, width], times ``slope`` where its sign bit is clear."""
    leak = splat(slope)
    for row in range(len(out)):
        for strip in range(signs.shape[1]):
            value = load(gradient, 0, strip * LANES)
            store(out, row, strip * LANES, pick_bits(signs[row, strip], value, value * leak))


@kernel
def unmean(
    signs: Array, gradient: Array, slope: float, weight: Array, work: Array, out: Array
) -> None:
    """``out = spread_mean(signs, gradient, slope) @ weight``, in a third of the time.

    Four channels can contribute only 16 different sums, so those are tabulated and looked up by
    the sign bits (the "four Russians" method). ``work`` is [TABLE_ROWS + len(out), LANES].
    """
    channels, zero = len(weight), splat(0)
    for column in range(0, out.shape[1], LANES):
        for row in range(len(out)):
            store(work, TABLE_ROWS + row, 0, zero)
        for first in range(0, channels, 4 * _TABLES):
            for table in range(_TABLES):
                store(work, 16 * table, 0, zero)
                for bit in range(4):
                    channel, term = first + 4 * table + bit, zero
                    if channel < channels:
                        term = broadcast(gradient, 0, channel) * load(weight, channel, column)
                    for entry in range(16 * table, 16 * table + (1 << bit)):
                        known = load_whole(work, entry, 0)
                        store(work, entry + (1 << bit), 0, known + term)
                        store(work, entry, 0, multiply_add(splat(slope), term, known))
            for row in range(len(out)):
                bits = np.int64(signs[row, first // LANES]) >> first % LANES
                total = load_whole(work, TABLE_ROWS + row, 0)
                for table in range(_TABLES):
                    total = total + load_whole(work, 16 * table + (bits >> 4 * table & 15), 0)
                store(work, TABLE_ROWS + row, 0, total)
        for row in range(len(out)):
            store(out, row, column, load_whole(work, TABLE_ROWS + row, 0))


@kernel
def neighbour_max(terms: Array, neighbours: Array, slope: float, out: Array, winner: Array) -> None:
    """``out[i] = leaky_relu(max_j a[j] + b[i])`` over neighbours; ``terms`` is [a, b] joined."""
    leak, width = splat(slope), out.shape[1]
    for point in range(len(out)):
        for column in range(0, width, LANES):
            best, index = splat(-np.inf), splat_index(neighbours[point, 0])
            for rank in range(neighbours.shape[1]):
                other = neighbours[point, rank]
                value = load(terms, other, column)
                index = pick(value, best, splat_index(other), index)
                best = maximum(value, best)
            value = best + load(terms, point, width + column)
            store(out, point, column, maximum(value * leak, value))
            store(winner, point, column, index)


@kernel
def neighbour_unmax(gradient: Array, winner: Array, out: Array) -> None:
    """The gradient of ``neighbour_max``'s terms, from that of its sums; ``out`` starts at zero."""
    width = gradient.shape[1]
    for point in range(len(gradient)):
        for column in range(0, width, LANES):
            store(out, point, width + column, load(gradient, point, column))
        for channel in range(width):
            out[np.uintp(winner[point, channel]), channel] += gradient[point, channel]


@kernel
def join_pairs(
    members: Array, centres: Array, member: Array, centre: Array, slope: float, out: Array
) -> None:
    """``out = leaky_relu(members[member] - centres[centre], slope)``."""
    leak = splat(slope)
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            value = load(members, member[row], column) - load(centres, centre[row], column)
            store(out, row, column, maximum(value * leak, value))


@kernel
def split_pairs(
    gradient: Array, member: Array, centre: Array, to_members: Array, to_centres: Array
) -> None:
    """Add the gradient of ``members[member] - centres[centre]`` to those of its terms."""
    for row in range(len(gradient)):
        for column in range(0, gradient.shape[1], LANES):
            value = load(gradient, row, column)
            store(to_members, member[row], column, load(to_members, member[row], column) + value)
            store(to_centres, centre[row], column, load(to_centres, centre[row], column) - value)


@kernel
def checksum(words: Array) -> int:
    """A sum of 32-bit ``words`` that all but certainly changes when any of them does."""
    total = np.uint64(0)  # In 32 bits, doubling every value would cancel out.
    for index in range(len(words)):
        total += np.uint64(words[index]) * np.uint64(np.uint32(2 * index + 1))
    return total  # type: ignore[return-value]
