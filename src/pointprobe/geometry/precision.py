"""Sums in float64, so that their float32 results are the same in any batch."""

import torch
from torch import Tensor


def widened(x: Tensor) -> Tensor:
    """In float64, on any device that has it."""
    return x if x.is_mps else x.double()


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b`` in the precision of ``a``, whatever the size of the batch."""
    return torch.matmul(widened(a), widened(b)).to(a.dtype)


def lengths(x: Tensor, dim: int | tuple[int, ...]) -> Tensor:
    """Euclidean lengths along ``dim``, which is kept, widened and never zero."""
    return torch.linalg.vector_norm(widened(x), dim=dim, keepdim=True).clamp(min=1e-37)


def rotations(vectors: Tensor) -> Tensor:
    """Matrices [..., 3, 3] for rows, that turn about each of ``vectors`` [..., 3] by its length."""
    wide = widened(vectors)
    angle = lengths(wide, -1)[..., None]
    identity = torch.eye(3, device=vectors.device, dtype=wide.dtype).expand(*wide.shape, 3)
    cross = torch.linalg.cross((wide[..., None, :] / angle).expand_as(identity), identity)
    return (identity + angle.sin() * cross + (1 - angle.cos()) * cross @ cross).to(vectors.dtype)
