"""Clouds as densities on a cubic grid, and convolutions of such grids: [B, S, S, S, C]."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .dispatch import (
    Array,
    Pullback,
    as_array,
    differentiable,
    empty,
    filled,
    has_kernels,
    is_low_precision,
)
from .kernels import splats
from .kernels.simd import HAS_BFLOAT16
from .search import gather


def splat(places: Tensor, masses: Tensor, size: int) -> Tensor:
    """Spread ``masses`` [B, N] over the cells of a grid, [B, size, size, size].

    ``places`` [B, N, 3] count cells, whose centres are 0 to ``size - 1``. Each mass goes to the
    4 × 4 × 4 nearest by a cubic B-spline, so the result is smooth in the places. What falls
    outside the grid is lost.
    """

    def plain(places: Tensor, masses: Tensor) -> Tensor:
        gaps = (places[..., None] - torch.arange(size, device=places.device)).abs()
        x, y, z = (((2 - gaps).relu() ** 3 - 4 * (1 - gaps).relu() ** 3) / 6).unbind(2)
        planes = (x[..., None] * y[:, :, None]).flatten(2)
        return (planes.mT @ (z * masses[..., None])).unflatten(1, (size, size))

    def tuned() -> tuple[Array, Pullback]:
        at, held = as_array(places), as_array(masses)
        shape = len(at), *[size + 2 * splats.MARGIN] * 3
        inside = slice(None), *[slice(splats.MARGIN, -splats.MARGIN)] * 3
        grids = filled(0, *shape)
        splats.spread(at, held, grids)

        def pullback(gradient: Array) -> list[Array | None]:
            fields, values, slopes = filled(0, *shape), empty(*held.shape), empty(*at.shape)
            fields[inside] = gradient
            splats.read(at, fields, values, slopes)
            return [slopes * held[..., None], values]

        return grids[inside].copy(), pullback

    return differentiable(plain, tuned, places, masses)


def merged_cells(grid: Tensor) -> Tensor:
    """Each block of 2 × 2 × 2 cells as one cell: [B, S, S, S, C] -> [B, S/2, S/2, S/2, 8 C]."""
    count, size = len(grid), grid.shape[1] // 2
    blocks = grid.reshape(count, size, 2, size, 2, size, -1)
    return blocks.permute(0, 1, 3, 5, 2, 4, 6).flatten(4)


def windows(grid: Tensor) -> Tensor:
    """Every cube of 2 × 2 × 2 cells as a row: [B, S, S, S, C] -> [B, S-1, S-1, S-1, 8 C]."""
    size = grid.shape[1]
    cells = torch.arange(size**3, device=grid.device).view(size, size, size)
    index = cells.unfold(0, 2, 1).unfold(1, 2, 1).unfold(2, 2, 1)
    return gather(grid.flatten(1, 3), index.expand(len(grid), *index.shape)).flatten(4)


def convolved(grid: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A linear layer on ``windows(grid)``, without making them.

    It is faster for training, but a cloud's result is not the same to the bit in any batch.
    """
    filters = weight.to(grid.dtype).view(len(weight), 2, 2, 2, -1).movedim(-1, 1)
    return F.conv3d(grid.movedim(-1, 1), filters, bias.to(grid.dtype)).movedim(1, -1)


def in_working_precision(grid: Tensor) -> Tensor:
    """In bfloat16, where ``low_precision`` allows it and the processor need not emulate it."""
    return grid.bfloat16() if HAS_BFLOAT16 and is_low_precision() and has_kernels(grid) else grid
