"""GRNet's `chamfer`, which Point-BERT, Point-MAE and their successors wrap in a loss."""

import torch
from torch import Tensor

from ... import geometry


def forward(first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
    """For clouds [B, N, 3] and [B, M, 3]: squared gaps [B, N] and [B, M], then their indices."""
    ahead, back = geometry.nearest_point(first, second), geometry.nearest_point(second, first)
    return *_squared_gaps(first, second, ahead, back), ahead.int(), back.int()


@torch.enable_grad()
def backward(
    first: Tensor, second: Tensor, ahead: Tensor, back: Tensor, *to_gaps: Tensor
) -> tuple[Tensor, ...]:
    """The gradients of both clouds, from those of the squared gaps."""
    first, second = first.detach().requires_grad_(), second.detach().requires_grad_()
    return torch.autograd.grad(_squared_gaps(first, second, ahead, back), (first, second), to_gaps)


def _squared_gaps(first: Tensor, second: Tensor, ahead: Tensor, back: Tensor) -> list[Tensor]:
    return [
        (start - geometry.gather(end, index)).square().sum(dim=2)
        for start, end, index in ((first, second, ahead), (second, first, back))
    ]
