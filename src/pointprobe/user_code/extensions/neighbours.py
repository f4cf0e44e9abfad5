"""Searches with the conventions that the extensions share."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ... import geometry


def offsets(points: Tensor, queries: Tensor, index: Tensor) -> Tensor:
    """From each query [B, Q, C] to its ``index`` [B, Q, K] of ``points``: [B, Q, K, C]."""
    return geometry.gather(points, index) - queries[:, :, None]


def nearest(points: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Unsquared distances and indices [B, Q, min(k, N)], nearest first."""
    index = geometry.knn(points, k, queries)
    # The search ranks by a matrix product, which may swap points that nearly tie.
    distances, order = offsets(points, queries, index).norm(dim=3).sort(dim=2, stable=True)
    return distances, index.gather(2, order)


def inside_ball(points: Tensor, centres: Tensor, radius: float, k: int) -> Tensor:
    """The first ``k`` points strictly within ``radius`` of each centre: [B, S, k], then -1."""
    largest_square = float(np.nextafter(np.square(np.float32(radius)), np.float32(0)))
    # The margin outweighs the root's rounding, and is far below a step of float32.
    index = geometry.ball_query(points, centres, largest_square**0.5 * (1 + 1e-12), k)
    return pad(index, (0, k - index.shape[2]), value=-1)


def gather_padded(points: Tensor, index: Tensor) -> Tensor:
    """As ``geometry.gather``, with zeros where the index is -1."""
    return torch.where(index[..., None] < 0, 0, geometry.gather(points, index.clamp(min=0)))
