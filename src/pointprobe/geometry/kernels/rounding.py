"""Rounding the two matrices of a product to 16-bit integers, which multiply twice as fast.

Each row of the left matrix, and each column of the right, is scaled to the same Euclidean length.
By the Cauchy-Schwarz inequality no sum of their products then overflows 32 bits. Two integers
share a 4-byte item, and a last item holds the value of one unit as a float. A product's relative
error is about 1e-5 times the square root of its depth.
"""

from functools import partial

import numpy as np

from .simd import inlined, kernel

Array = np.ndarray
_LENGTH = 32767.0
# Shorter vectors count as zero, since float32 cannot hold their scale.
_SHORTEST = 1e-33
_summing_kernel = partial(kernel, fastmath={"reassoc", "contract"})


@inlined
def _scale(length: float) -> np.float32:
    return np.float32(_LENGTH / length if length > _SHORTEST else 0)


@_summing_kernel
def round_rows(matrix: Array, integers: Array, floats: Array) -> None:
    """``integers`` (int16) and ``floats`` are two views of the result."""
    depth, last = matrix.shape[1], floats.shape[1] - 1
    for row in range(len(matrix)):
        values, rounded, squares = matrix[row], integers[row], 0.0
        for k in range(depth):
            squares += np.float64(values[k]) * np.float64(values[k])
        length = np.sqrt(squares)
        scale, rounded[2 * last - 1] = _scale(length), 0
        for k in range(depth):
            rounded[k] = np.int32(np.rint(values[k] * scale))
        floats[row, last] = length * (1 / _LENGTH)


@_summing_kernel
def round_columns(matrix: Array, integers: Array, floats: Array) -> None:
    """``integers`` (int32) and ``floats`` are two views of the result, which may be wider."""
    depth, width = matrix.shape
    squares, scales = np.empty(width), np.empty(width, np.float32)
    for column in range(width):
        squares[column] = 0
    for k in range(depth):
        values = matrix[k]
        for column in range(width):
            squares[column] += np.float64(values[column]) * np.float64(values[column])
    for column in range(width):
        length = np.sqrt(squares[column])
        scales[column], floats[len(floats) - 1, column] = _scale(length), length * (1 / _LENGTH)
    for pair in range(len(floats) - 1):
        low, high, both = matrix[2 * pair], matrix[min(2 * pair + 1, depth - 1)], integers[pair]
        kept = -1 if 2 * pair + 1 < depth else 0
        for column in range(width):
            first = np.int32(np.rint(low[column] * scales[column]))
            second = np.int32(np.rint(high[column] * scales[column]))
            both[column] = first & 0xFFFF | second << 16 & kept
