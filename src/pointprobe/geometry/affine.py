"""A linear layer's weights, with the layouts that the kernels read."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..workers import parallel_map, shares, spans
from .dispatch import Array, as_array, empty, filled, is_low_precision
from .kernels import products, rounding, routing
from .kernels.simd import LANES

# Less arithmetic than this is over before a second worker has woken.
_WORTH_SHARING = 20_000_000
_GRADIENT_ROWS = 1024
# With fewer channels, rounding the rows takes longer than it saves.
_WORTH_ROUNDING = 48


def _rounded_rows(matrix: Array) -> Array:
    pairs = empty(len(matrix), (matrix.shape[1] + 1) // 2 + 1)
    rounding.round_rows(matrix, pairs.view(np.int16), pairs)
    return pairs


def _rounded_columns(matrix: Array) -> Array:
    if not matrix.flags.c_contiguous:
        return _rounded_rows(np.ascontiguousarray(matrix.T)).T
    # The padding keeps a column's items from sharing one cache set.
    pairs = empty((len(matrix) + 1) // 2 + 1, matrix.shape[1] + 16)
    rounding.round_columns(matrix, pairs.view(np.int32), pairs)
    return pairs[:, : matrix.shape[1]]


def _panels(matrix: Array) -> Array:
    panels = empty(-(-matrix.shape[1] // LANES), len(matrix), LANES)
    products.pack(matrix, panels)
    return panels


class Product:
    """Multiplies rows by ``matrix`` [depth, width] and adds ``bias`` [width]."""

    def __init__(self, matrix: Array, bias: Array | None = None) -> None:
        self.matrix = matrix
        self.depth, self.width = matrix.shape
        self.bias = filled(0, 1, self.width) if bias is None else bias[None]
        self._panels: dict[bool, Array] = {}

    def operands(self, rows: Array) -> tuple[Array, Array, Array, bool]:
        """The first four arguments of every product kernel."""
        if rows.shape[1] != self.depth:
            raise ValueError(f"expected {self.depth} channels, got {rows.shape[1]}")
        paired = is_low_precision() and min(self.depth, self.width) >= _WORTH_ROUNDING
        if paired not in self._panels:
            self._panels[paired] = _panels(_rounded_columns(self.matrix) if paired else self.matrix)
        return _rounded_rows(rows) if paired else rows, self._panels[paired], self.bias, paired

    def __call__(self, rows: Array, slope: float = 1.0, out: Array | None = None) -> Array:
        result = empty(len(rows), self.width) if out is None else out
        rows, *shared = self.operands(rows)
        parallel_map(
            lambda part: products.linear(rows[part], *shared, slope, result[part]),
            shares(len(rows), _WORTH_SHARING // self.matrix.size),
        )
        return result


class Affine:
    """``x @ weight.T + bias`` for ``weight`` [out, in]. Neither tensor may change afterwards."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight = weight
        self.bias = weight.new_zeros(len(weight)) if bias is None else bias
        self.trainable = self.weight.requires_grad or self.bias.requires_grad

    @cached_property
    def forward(self) -> Product:
        return Product(as_array(self.weight).T, as_array(self.bias))

    @cached_property
    def backward(self) -> Product:
        return Product(as_array(self.weight))

    @cached_property
    def on_gpu(self) -> Any:
        """As the GPU's kernels read it."""
        from .gpu.products import Layer, halves

        return Layer(*halves(self.weight.detach()[None]), self.bias.detach().contiguous())

    @cached_property
    def edge_terms(self) -> "Affine":
        """For a layer on ``[x_j - x_i, x_i]``: the terms in ``x_j`` and in ``x_i``, stacked."""
        with torch.inference_mode(False):  # The result may outlive the caller's mode.
            on_offset, on_centre = self.weight.chunk(2, dim=1)
            bias = torch.cat([torch.zeros_like(self.bias), self.bias])
            return Affine(torch.cat([on_offset, on_centre - on_offset]), bias)

    def gradients(self, rows: Array, gradient: Array) -> list[Array | None]:
        """The gradients of the weight and the bias, given the layer's input and its gradient."""
        if not self.trainable:
            return [None, None]
        paired, zero = is_low_precision(), filled(0, 1, rows.shape[1])

        def block_sums(block: slice) -> list[Array | None]:
            x, g = rows[block], gradient[block]
            weight, bias = empty(*self.weight.shape), np.einsum("rc->c", g)
            if paired:
                x, g = _rounded_columns(x), _rounded_columns(g)
            products.linear(g.T, _panels(x), zero, paired, 1.0, weight)
            return [weight, bias]

        return add_up(parallel_map(block_sums, spans(max(len(rows), 1), _GRADIENT_ROWS)))


def add_up(parts: list[list[Array | None]]) -> list[Array | None]:
    """Sum weight gradients over the blocks that produced them, into the first block's."""
    for part in parts[1:]:
        for total, term in zip(parts[0], part, strict=True):
            if total is not None and term is not None:
                np.add(total, term, out=total)
    return parts[0]


def checksums(tensors: Iterable[Tensor]) -> list[int]:
    """A fingerprint of each float32 CPU tensor's contents, at the speed of reading it."""
    return [routing.checksum(as_array(tensor).ravel().view(np.uint32)) for tensor in tensors]
