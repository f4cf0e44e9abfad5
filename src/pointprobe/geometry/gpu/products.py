"""Matrix products on the card's 16-bit units, and sums whose order makes no difference.

A float32 matrix is scaled into the range of float16, and split into its rounded values and what
rounding lost. Three products of those halves are as exact as float32; one is enough for a search.
Tiles are channels-first, [channels, rows], so that a maximum over rows stays within a warp.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

# The size to which a matrix's largest entry is scaled.
RANGE = tl.constexpr(1024.0)
_TINY = tl.constexpr(1e-30)
_BLOCK = 2048


def _units(largest: Tensor) -> Tensor:
    return largest.clamp(min=_TINY.value) / RANGE.value


def _largest(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, torch.inf, dim=(1, 2), keepdim=True)


def scaled(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each of the matrices ``x`` [B, R, C] in units of its own, and those units [B, 1, 1]."""
    units = _units(_largest(x))
    return (x / units).contiguous(), units


def halves(
    x: Tensor, is_exact: bool = True, rectifies: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """``scaled(x)`` in float16, what that loses (if ``is_exact``), and the units.

    With ``rectifies`` they are those of ``relu(x)``, which is never stored.
    """
    x, entries = x.contiguous(), x.shape[1] * x.shape[2]
    units = _units(x.amax(dim=(1, 2), keepdim=True) if rectifies else _largest(x))
    high = torch.empty_like(x, dtype=torch.float16)
    low = torch.empty_like(high) if is_exact else high
    _halve[(len(x) * triton.cdiv(entries, _BLOCK),)](
        x, units, high, low, entries, is_exact, rectifies, _BLOCK
    )
    return high, low, units


@triton.jit
def _halve(
    x, units, high, low, entries,
    IS_EXACT: tl.constexpr, RECTIFIES: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    blocks = tl.cdiv(entries, BLOCK)
    matrix = (tl.program_id(0) // blocks).to(tl.int64)
    own = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    places, inside = matrix * entries + own, own < entries
    values = tl.load(x + places, inside, 0.0) / tl.load(units + matrix)
    rounded, lost = split(tl.maximum(values, 0.0) if RECTIFIES else values)
    tl.store(high + places, rounded, inside)
    if IS_EXACT:
        tl.store(low + places, lost, inside)


class Layer(NamedTuple):
    """A linear layer: the ``halves`` of its weight [1, out, in], and its bias."""

    high: Tensor
    low: Tensor
    unit: Tensor
    bias: Tensor


@triton.jit
def unit_of(tile):
    return tl.maximum(tl.max(tl.abs(tile)), _TINY) / RANGE


@triton.jit
def split(tile):
    high = tile.to(tl.float16)
    return high, (tile - high.to(tl.float32)).to(tl.float16)


@triton.jit
def weights(high, low, outputs, inputs, OUT: tl.constexpr, IN: tl.constexpr):
    """Both halves of a tile of a matrix [OUT, IN]. Indices along two axes choose and turn it."""
    places, inside = outputs * IN + inputs, (outputs < OUT) & (inputs < IN)
    return tl.load(high + places, inside, 0.0), tl.load(low + places, inside, 0.0)


@triton.jit
def add_product(total, a_high, a_low, b_high, b_low, IS_EXACT: tl.constexpr):
    if IS_EXACT:
        total = tl.dot(a_high, b_low, tl.dot(a_low, b_high, total))
    return tl.dot(a_high, b_high, total)


@triton.jit
def highest(tile, rows):
    """Each channel's maximum, and the first of the ``rows`` that has it."""
    best = tl.max(tile, 1)
    return best, tl.min(tl.where(tile == best[:, None], rows[None, :], 2**30), 1)


@triton.jit
def add_whole(totals, values, inside):
    """Rounds to whole numbers, whose sum is the same in any order, so that a run repeats."""
    tl.atomic_add(totals, values.to(tl.int64), inside & (values != 0), sem="relaxed")
