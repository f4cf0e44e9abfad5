"""Matrix products with their activation or pooling fused in.

The right-hand matrix comes as *panels*: ``[strips, depth, LANES]``, zero-padded. With ``paired``,
both matrices are rounded as ``rounding`` describes. A row's result depends on that row alone, so
a cloud's logits are the same to the bit in any batch.
"""

from typing import Any

import numpy as np

from .simd import (
    LANES,
    above,
    broadcast,
    from_integers,
    inlined,
    kernel,
    load,
    load_whole,
    maximum,
    multiply_add,
    multiply_add_pairs,
    pick,
    splat,
    splat_index,
    store,
)

Array = np.ndarray
TILE = 6
# Rows that stay in cache while every panel passes over them.
BLOCK = 16 * TILE


@kernel
def pack(matrix: Array, panels: Array) -> None:
    """Lay out ``matrix`` [depth, width], of any strides, as panels."""
    depth, width = matrix.shape
    for strip in range(len(panels)):
        panel, filled = panels[strip], min(LANES, width - strip * LANES)
        for k in range(depth):
            if matrix.strides[1] == 4:
                store(panel, k, 0, load(matrix, k, strip * LANES))
            else:
                store(panel, k, 0, splat(0))
                for lane in range(filled):
                    panel[k, lane] = matrix[k, np.uintp(strip * LANES + lane)]


def _tile_of(accumulate: Any) -> Any:
    @inlined
    def tile(rows: Array, first: int, panel: Array, start: Any, depth: int) -> Any:
        last = len(rows) - 1
        c0 = c1 = c2 = c3 = c4 = c5 = start
        for k in range(depth):
            weights = load_whole(panel, k, 0)
            c0 = accumulate(broadcast(rows, first, k), weights, c0)
            c1 = accumulate(broadcast(rows, min(first + 1, last), k), weights, c1)
            c2 = accumulate(broadcast(rows, min(first + 2, last), k), weights, c2)
            c3 = accumulate(broadcast(rows, min(first + 3, last), k), weights, c3)
            c4 = accumulate(broadcast(rows, min(first + 4, last), k), weights, c4)
            c5 = accumulate(broadcast(rows, min(first + 5, last), k), weights, c5)
        return c0, c1, c2, c3, c4, c5

    return tile


_single_tile = _tile_of(multiply_add)
_paired_tile = _tile_of(multiply_add_pairs)


@inlined
def _tile(rows: Array, first: int, panel: Array, start: Any, paired: bool) -> Any:
    """``start + rows[first:first + TILE] @ panel``; past the end, the last row repeats."""
    if not paired:
        return _single_tile(rows, first, panel, start, rows.shape[1])
    last, depth = len(rows) - 1, rows.shape[1] - 1
    c0, c1, c2, c3, c4, c5 = _paired_tile(rows, first, panel, splat(0), depth)
    units = load_whole(panel, depth, 0)
    return (
        _scaled(c0, units, broadcast(rows, first, depth), start),
        _scaled(c1, units, broadcast(rows, min(first + 1, last), depth), start),
        _scaled(c2, units, broadcast(rows, min(first + 2, last), depth), start),
        _scaled(c3, units, broadcast(rows, min(first + 3, last), depth), start),
        _scaled(c4, units, broadcast(rows, min(first + 4, last), depth), start),
        _scaled(c5, units, broadcast(rows, min(first + 5, last), depth), start),
    )


@inlined
def _scaled(sums: Any, column_units: Any, row_unit: Any, start: Any) -> Any:
    return multiply_add(from_integers(sums) * column_units, row_unit, start)


@kernel
def linear(rows: Array, panels: Array, bias: Array, paired: bool, slope: float, out: Array) -> None:
    """``out = leaky_relu(rows @ panels + bias, slope)``; ``bias`` is [1, width]."""
    leak = splat(slope)
    for block in range(0, len(rows), BLOCK):
        for strip in range(len(panels)):
            panel, column = panels[strip], strip * LANES
            for first in range(block, min(block + BLOCK, len(rows)), TILE):
                tile = _tile(rows, first, panel, load(bias, 0, column), paired)
                for offset in range(TILE):
                    value = tile[offset]
                    row = min(first + offset, len(rows) - 1)
                    store(out, row, column, maximum(value * leak, value))


@kernel
def linear_max(
    rows: Array, panels: Array, bias: Array, paired: bool, group: Array, best: Array, winner: Array
) -> None:
    """Raise ``best[group[r]]`` to ``rows[r] @ panels + bias``, noting the first winning row."""
    for block in range(0, len(rows), BLOCK):
        for strip in range(len(panels)):
            panel, column = panels[strip], strip * LANES
            for first in range(block, min(block + BLOCK, len(rows)), TILE):
                tile = _tile(rows, first, panel, load(bias, 0, column), paired)
                last = min(first + TILE, len(rows)) - 1
                if group[first] == group[last]:
                    _raise(best, winner, group[first], column, *_tile_max(tile, first))
                else:
                    for offset in range(TILE):
                        row = min(first + offset, last)
                        _raise(best, winner, group[row], column, tile[offset], splat_index(row))


@inlined
def _tile_max(tile: Any, first: int) -> Any:
    top, index = tile[0], splat_index(first)
    for offset in range(1, TILE):
        index = pick(tile[offset], top, splat_index(first + offset), index)
        top = maximum(tile[offset], top)
    return top, index


@inlined
def _raise(best: Array, winner: Array, row: int, column: int, value: Any, index: Any) -> None:
    held = load(best, row, column)
    store(winner, row, column, pick(value, held, index, load(winner, row, column)))
    store(best, row, column, maximum(value, held))


@kernel
def linear_max_sum(
    rows: Array,
    panels: Array,
    bias: Array,
    paired: bool,
    slope: float,
    pooled: Array,
    winner: Array,
    signs: Array,
) -> None:
    """Pool ``rows @ panels + bias`` into ``pooled`` [2, width]: its maximum, then its sum after
    a leaky ReLU.

    ``signs`` [rows, strips] gets one bit a channel, set where the activation is positive.
    """
    leak, zero = splat(slope), splat(0)
    for block in range(0, len(rows), BLOCK):
        for strip in range(len(panels)):
            panel, column, total = panels[strip], strip * LANES, zero
            for first in range(block, min(block + BLOCK, len(rows)), TILE):
                tile = _tile(rows, first, panel, load(bias, 0, column), paired)
                for offset in range(TILE):
                    if first + offset < len(rows):
                        value = tile[offset]
                        signs[first + offset, strip] = above(value, zero)
                        total = total + maximum(value * leak, value)
                _raise(pooled, winner, 0, column, *_tile_max(tile, first))
            store(pooled, 1, column, load(pooled, 1, column) + total)
