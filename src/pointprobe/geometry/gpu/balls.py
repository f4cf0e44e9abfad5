"""A set abstraction's last two layers and its maximum. One program takes a ball through all."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from .products import (
    Layer,
    add_product,
    add_whole,
    highest,
    scaled,
    split,
    unit_of,
    weights,
)

# The most points of a ball, and channels of its hidden layer, that fit in one tile.
LARGEST = 128
_STEP = 64
# A tile's rows, channels and warps; the first that is large enough serves. Check any other on a
# card: with 32 rows and 4 warps, Triton 3.6 compiles these kernels wrongly for an H100.
_TILES = ((16, 32, 1), (32, 64, 2), (32, LARGEST, 2), (64, LARGEST, 4), (LARGEST, LARGEST, 8))
# A gradient's three scaled factors come to about 2**30, so whole numbers resolve it well.
_FINENESS = tl.constexpr(16.0)


@triton.jit
def _members(balls, size, count, k, ROWS: tl.constexpr):
    """This program's ball, its members' rows [1, ROWS], and which of those are used."""
    ball, slots = tl.program_id(0).to(tl.int64), tl.arange(0, ROWS)[None, :]
    index = tl.load(balls + ball * k + slots, slots < k, -1)
    return ball, ball // count * size + index, index >= 0


@triton.jit
def _pairs(members, centres, ball, rows, is_used, inputs, IN: tl.constexpr):
    inside = is_used & (inputs < IN)
    at_members = tl.load(members + rows * IN + inputs, inside, 0.0)
    at_centre = tl.load(centres + ball * IN + inputs, inputs < IN, 0.0)
    return tl.where(inside, tl.maximum(at_members - at_centre, 0.0), 0.0)


@triton.jit
def _hidden(
    members, centres, ball, rows, is_used, high, low, unit, bias,
    IN: tl.constexpr, MID: tl.constexpr, IS_EXACT: tl.constexpr,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    hidden, zeros = tl.arange(0, WIDTH)[:, None], tl.zeros([WIDTH, ROWS], tl.float32)
    tile = zeros + tl.load(bias + hidden, hidden < MID, 0.0)
    for first in range(0, IN, STEP):
        inputs = first + tl.arange(0, STEP)
        pairs = _pairs(members, centres, ball, rows, is_used, inputs[:, None], IN)
        own = unit_of(pairs)
        b_high, b_low = split(pairs * (1 / own))
        a_high, a_low = weights(high, low, hidden, inputs[None, :], MID, IN)
        tile += add_product(zeros, a_high, a_low, b_high, b_low, IS_EXACT) * (own * tl.load(unit))
    return tl.maximum(tile, 0.0)


@triton.jit
def _forward(
    members, centres, balls, high, low, unit, bias, last_high, last_low, last_unit, last_bias,
    pooled, winners, size, count, k,
    IN: tl.constexpr, MID: tl.constexpr, OUT: tl.constexpr, IS_EXACT: tl.constexpr,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    ball, rows, is_used = _members(balls, size, count, k, ROWS)
    tile = _hidden(
        members, centres, ball, rows, is_used, high, low, unit, bias,
        IN, MID, IS_EXACT, ROWS, WIDTH, STEP,
    )  # fmt: skip
    own, hidden = unit_of(tile), tl.arange(0, WIDTH)[None, :]
    b_high, b_low = split(tile * (1 / own))
    for first in range(0, OUT, STEP):
        outputs = first + tl.arange(0, STEP)
        a_high, a_low = weights(last_high, last_low, outputs[:, None], hidden, OUT, MID)
        zeros = tl.zeros([STEP, ROWS], tl.float32)
        values = add_product(zeros, a_high, a_low, b_high, b_low, IS_EXACT)
        best, winner = highest(tl.where(is_used, values, -float("inf")), tl.arange(0, ROWS))
        best = best * own * tl.load(last_unit) + tl.load(last_bias + outputs, outputs < OUT)
        tl.store(pooled + ball * OUT + outputs, best, outputs < OUT)
        tl.store(winners + ball * OUT + outputs, winner, outputs < OUT)


@triton.jit
def _backward(
    members, centres, balls, high, low, unit, bias, last_high, last_low,
    gradient, winners, to_members, to_centres, size, count, k,
    IN: tl.constexpr, MID: tl.constexpr, OUT: tl.constexpr, IS_EXACT: tl.constexpr,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    ball, rows, is_used = _members(balls, size, count, k, ROWS)
    is_on = _hidden(
        members, centres, ball, rows, is_used, high, low, unit, bias,
        IN, MID, IS_EXACT, ROWS, WIDTH, STEP,
    ) > 0  # fmt: skip
    tile, hidden = tl.zeros([WIDTH, ROWS], tl.float32), tl.arange(0, WIDTH)
    for first in range(0, OUT, STEP):
        outputs = first + tl.arange(0, STEP)
        places, inside = ball * OUT + outputs[:, None], outputs[:, None] < OUT
        has_won = tl.load(winners + places, inside, 0) == tl.arange(0, ROWS)[None, :]
        b_high, b_low = split(tl.where(has_won, tl.load(gradient + places, inside, 0.0), 0.0))
        a_high, a_low = weights(last_high, last_low, outputs[None, :], hidden[:, None], OUT, MID)
        tile = add_product(tile, a_high, a_low, b_high, b_low, IS_EXACT)
    tile = tl.where(is_on, tile, 0.0)
    own = unit_of(tile)
    b_high, b_low = split(tile * (1 / own))
    for first in range(0, IN, STEP):
        inputs = first + tl.arange(0, STEP)
        a_high, a_low = weights(high, low, hidden[None, :], inputs[:, None], MID, IN)
        zeros = tl.zeros([STEP, ROWS], tl.float32)
        to_pairs = add_product(zeros, a_high, a_low, b_high, b_low, IS_EXACT)
        passes = _pairs(members, centres, ball, rows, is_used, inputs[:, None], IN) > 0
        to_pairs = tl.where(passes, to_pairs * (own * _FINENESS), 0.0)
        add_whole(to_members + rows * IN + inputs[:, None], to_pairs, passes)
        tl.store(to_centres + ball * IN + inputs, -tl.sum(to_pairs, 1), inputs < IN)


def grouped_mlp(
    members: Tensor, centres: Tensor, balls: Tensor, hidden: Layer, last: Layer, is_exact: bool
) -> tuple[Tensor, Callable]:
    """As ``geometry.grouped_mlp``, with the pullback to ``members`` and ``centres``."""
    (clouds, count, k), mid, out = balls.shape, len(hidden.bias), len(last.bias)
    size, depth = members.shape[1:]
    rows, width, warps = next(tile for tile in _TILES if k <= tile[0] and mid <= tile[1])
    first = members.contiguous(), centres.contiguous(), balls.contiguous(), *hidden
    shared = size, count, k, depth, mid, out, is_exact, rows, width, min(width, _STEP)
    launch = {"num_warps": warps, "num_stages": 1}
    pooled = members.new_empty(clouds, count, out)
    winners = torch.empty_like(pooled, dtype=torch.uint8)
    _forward[(clouds * count,)](*first, *last, pooled, winners, *shared, **launch)

    def pullback(gradient: Tensor) -> list[Tensor | None]:
        gradient, units = scaled(gradient)
        to_members = gradient.new_zeros(clouds, size, depth, dtype=torch.int64)
        to_centres = gradient.new_empty(clouds, count, depth)
        _backward[(clouds * count,)](
            *first, *last[:2], gradient, winners, to_members, to_centres, *shared, **launch
        )
        units = units * (hidden.unit * last.unit / _FINENESS.value)
        return [to_members * units, to_centres * units, None, None, None, None]

    return pooled, pullback
