"""The maximum over each point's neighbours, without an edge tensor."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from .products import add_whole, scaled

_ROWS, _CHANNELS = 16, 64
# A scaled gradient is multiplied by this before it is rounded to whole numbers.
_FINENESS = tl.constexpr(2.0**24)


@triton.jit
def _tile(count, size, WIDTH: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr):
    """This program's rows, the first row of each one's cloud, its channels, and which exist."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channels = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    return rows, rows // size * size, channels, (rows < count) & (channels < WIDTH)


@triton.jit
def _forward(
    terms, neighbours, result, winners, count, size, slope, k,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    rows, starts, channels, inside = _tile(count, size, WIDTH, ROWS, CHANNELS)
    best = tl.full([ROWS, CHANNELS], -float("inf"), tl.float32)
    winner = tl.zeros([ROWS, CHANNELS], tl.int32)
    for rank in range(k):
        other = tl.load(neighbours + rows * k + rank, rows < count, 0)
        value = tl.load(terms + (starts + other) * 2 * WIDTH + channels, inside, 0.0)
        winner, best = tl.where(value > best, other.to(tl.int32), winner), tl.maximum(value, best)
    best += tl.load(terms + (2 * rows + 1) * WIDTH + channels, inside, 0.0)
    tl.store(result + rows * WIDTH + channels, tl.where(best > 0, best, slope * best), inside)
    tl.store(winners + rows * WIDTH + channels, winner, inside)


@triton.jit
def _backward(
    gradient, result, winners, to_terms, count, size, slope,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    rows, starts, channels, inside = _tile(count, size, WIDTH, ROWS, CHANNELS)
    places = rows * WIDTH + channels
    to_sums = tl.load(gradient + places, inside, 0.0) * _FINENESS
    to_sums = tl.where(tl.load(result + places, inside, 0.0) > 0, to_sums, slope * to_sums)
    winner = starts + tl.load(winners + places, inside, 0)
    add_whole(to_terms + winner * 2 * WIDTH + channels, to_sums, inside)
    tl.store(to_terms + (2 * rows + 1) * WIDTH + channels, to_sums.to(tl.int64), inside)


def neighbour_max(terms: Tensor, neighbours: Tensor, slope: float) -> tuple[Tensor, Callable]:
    """The end of ``geometry.edge_conv``, from its ``terms`` [B, N, 2 C], and the pullback."""
    (clouds, size, k), width = neighbours.shape, terms.shape[2] // 2
    result = terms.new_empty(clouds, size, width)
    winners = torch.empty_like(result, dtype=torch.int32)
    grid = triton.cdiv(clouds * size, _ROWS), triton.cdiv(width, _CHANNELS)
    shared, tile = (clouds * size, size, float(slope)), (width, _ROWS, _CHANNELS)
    _forward[grid](terms.contiguous(), neighbours.contiguous(), result, winners, *shared, k, *tile)

    def pullback(gradient: Tensor) -> list[Tensor]:
        gradient, units = scaled(gradient)
        to_terms = gradient.new_zeros(clouds, size, 2 * width, dtype=torch.int64)
        _backward[grid](gradient, result, winners, to_terms, *shared, *tile)
        return [to_terms * (units / _FINENESS.value)]

    return result, pullback
