"""A shared layer that is pooled over each cloud's points, without storing the layer's output."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from .products import Layer, add_product, halves, highest, scaled, split, weights

# A tile's rows, channels and depth, and the warps and stages that work on it.
_TILE = 128, 128, 64, 8, 2
# The fastest on an H100 for a maximum alone, in 16 bits.
_QUICK_FORWARD, _QUICK_BACKWARD = (64, 128, 128, 4, 2), (128, 128, 32, 4, 3)


@triton.jit
def _forward(
    x_high, x_low, x_units, w_high, w_low, w_unit, bias, pooled, winners, signs, size, slope,
    OUT: tl.constexpr, IN: tl.constexpr, HAS_MEAN: tl.constexpr, IS_EXACT: tl.constexpr,
    ROWS: tl.constexpr, CHANNELS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    blocks = tl.cdiv(OUT, CHANNELS)
    cloud = (tl.program_id(0) // blocks).to(tl.int64)
    outputs = tl.program_id(0) % blocks * CHANNELS + tl.arange(0, CHANNELS)
    unit, shift = tl.load(x_units + cloud) * tl.load(w_unit), tl.load(bias + outputs, outputs < OUT)
    best, total = tl.full([CHANNELS], -float("inf"), tl.float32), tl.zeros([CHANNELS], tl.float32)
    winner = tl.zeros([CHANNELS], tl.int32)
    for start in range(0, size, ROWS):
        rows, tile = start + tl.arange(0, ROWS), tl.zeros([CHANNELS, ROWS], tl.float32)
        is_row = rows[None, :] < size
        for first in range(0, IN, DEPTH):
            inputs = first + tl.arange(0, DEPTH)
            a_high, a_low = weights(w_high, w_low, outputs[:, None], inputs[None, :], OUT, IN)
            places = (cloud * size + rows[None, :]) * IN + inputs[:, None]
            inside = is_row & (inputs[:, None] < IN)
            b_high = tl.load(x_high + places, inside, 0.0)
            b_low = tl.load(x_low + places, inside, 0.0)
            tile = add_product(tile, a_high, a_low, b_high, b_low, IS_EXACT)
        if HAS_MEAN:
            tile = tile * unit + shift[:, None]
            noted = signs + (cloud * OUT + outputs[:, None]) * size + rows[None, :]
            tl.store(noted, tile > 0, is_row & (outputs[:, None] < OUT))
            tile = tl.where(tile > 0, tile, slope * tile)
            total += tl.sum(tl.where(is_row, tile, 0.0), 1)
        if IS_EXACT:
            value, row = highest(tl.where(is_row, tile, -float("inf")), rows)
        else:
            # The last bits of these values are noise. They carry the row, which saves a reduction.
            bits = tl.where(is_row, tile, -3e38).to(tl.int32, bitcast=True)
            marked = (bits & -ROWS) | tl.arange(0, ROWS)[None, :]
            value = tl.max(marked.to(tl.float32, bitcast=True), 1)
            row = start + (value.to(tl.int32, bitcast=True) & (ROWS - 1))
        winner, best = tl.where(value > best, row, winner), tl.maximum(value, best)
    tl.store(winners + cloud * OUT + outputs, winner, outputs < OUT)
    if HAS_MEAN:
        tl.store(pooled + 2 * cloud * OUT + outputs, best, outputs < OUT)
        tl.store(pooled + (2 * cloud + 1) * OUT + outputs, total / size, outputs < OUT)
    else:
        tl.store(pooled + cloud * OUT + outputs, best * unit + shift, outputs < OUT)


@triton.jit
def _backward(
    gradient, units, w_high, w_low, w_unit, winners, signs, x, to_x, size, slope,
    OUT: tl.constexpr, IN: tl.constexpr, HAS_MEAN: tl.constexpr, IS_EXACT: tl.constexpr,
    RECTIFIES: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    blocks = tl.cdiv(size, ROWS)
    cloud = (tl.program_id(0) // blocks).to(tl.int64)
    rows = tl.program_id(0) % blocks * ROWS + tl.arange(0, ROWS)[:, None]
    inputs = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    gradient += cloud * OUT * (1 + HAS_MEAN)
    tile = tl.zeros([ROWS, CHANNELS], tl.float32)
    for first in range(0, OUT, DEPTH):
        outputs = first + tl.arange(0, DEPTH)
        own, inside = outputs[None, :], outputs[None, :] < OUT
        has_won = tl.load(winners + cloud * OUT + own, inside, -1) == rows
        to_layer = tl.where(has_won, tl.load(gradient + own, inside, 0.0), 0.0)
        if HAS_MEAN:
            to_layer += tl.load(gradient + OUT + own, inside, 0.0) / size
            is_on = tl.load(signs + (cloud * OUT + own) * size + rows, inside & (rows < size), 0)
            to_layer = tl.where(is_on != 0, to_layer, slope * to_layer)
        a_high, a_low = split(to_layer)
        b_high, b_low = weights(w_high, w_low, outputs[:, None], inputs, OUT, IN)
        tile = add_product(tile, a_high, a_low, b_high, b_low, IS_EXACT)
    tile *= tl.load(units + cloud) * tl.load(w_unit)
    places, inside = (cloud * size + rows) * IN + inputs, (rows < size) & (inputs < IN)
    if RECTIFIES:
        tile = tl.where(tl.load(x + places, inside, 0.0) > 0, tile, 0.0)
    tl.store(to_x + places, tile, inside)


def pooled_layer(
    x: Tensor, layer: Layer, is_exact: bool, slope: float | None = None, rectifies: bool = False
) -> tuple[Tensor, Callable]:
    """The maximum of ``layer(x)`` over points, and the pullback to ``x`` [B, N, C].

    With a ``slope``, the layer is activated, and its mean follows the maximum. With ``rectifies``,
    a ReLU comes before the layer.
    """
    (count, size, depth), width, has_mean = x.shape, len(layer.bias), slope is not None
    pooled = x.new_empty(count, width * (1 + has_mean))
    winners = x.new_empty(count, width, dtype=torch.int32)
    signs = x.new_empty(count, width, size if has_mean else 1, dtype=torch.int8)
    shared = size, float(slope or 0), width, depth, has_mean, is_exact
    high, low, units = halves(x, is_exact, rectifies)
    is_quick = not (is_exact or has_mean)
    rows, channels, step, warps, stages = _QUICK_FORWARD if is_quick else _TILE
    _forward[(count * triton.cdiv(width, channels),)](
        high, low, units, *layer, pooled, winners, signs, *shared,
        rows, channels, step // 2 if is_exact else step, num_warps=warps, num_stages=stages,
    )  # fmt: skip
    # Only its signs are needed, and rounding loses none but those of values far below the noise.
    inputs = high if rectifies else None

    def pullback(gradient: Tensor) -> list[Tensor | None]:
        rows, channels, step, warps, stages = _QUICK_BACKWARD if is_quick else _TILE
        to_x, channels = gradient.new_empty(count, size, depth), channels if depth > 64 else 64
        _backward[count * triton.cdiv(size, rows), triton.cdiv(depth, channels)](
            *scaled(gradient[:, None]), *layer[:3], winners, signs, inputs, to_x, *shared,
            rectifies, rows, channels, step // 2 if is_exact else step,
            num_warps=warps, num_stages=stages,
        )  # fmt: skip
        return [to_x, None, None]

    return pooled, pullback
