"""Running a network a few clouds at a time, on every core."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..workers import parallel_map, shares, spans
from .dispatch import Array, Pullback, as_array, differentiable

# A batch [B, N, 3], or clouds [N, 3] that may differ in size.
Clouds = Tensor | Sequence[Tensor]


def indices_by_size(clouds: Clouds) -> list[list[int]]:
    """The positions of the clouds, grouped so that each group stacks into a batch."""
    groups = defaultdict(list)
    for index, cloud in enumerate(clouds):
        groups[len(cloud)].append(index)
    return list(groups.values())


def map_sizes(function: Callable[[Tensor], Tensor], clouds: Clouds) -> Any:
    """Apply a function of batches to clouds of any sizes. Results of unequal shape are a list."""
    if isinstance(clouds, Tensor):
        return function(clouds)
    found: dict[int, Tensor] = {}
    for group in indices_by_size(clouds):
        found.update(zip(group, function(torch.stack([clouds[i] for i in group])), strict=True))
    return stacked([found[index] for index in range(len(clouds))])


def stacked(clouds: Clouds) -> Clouds:
    """One batch if the clouds agree in shape, and otherwise a list."""
    if isinstance(clouds, Tensor):
        return clouds
    return (
        torch.stack(list(clouds)) if len({cloud.shape for cloud in clouds}) == 1 else list(clouds)
    )


def map_chunks(function: Callable[[Tensor], Tensor], points: Tensor, chunk_points: int) -> Tensor:
    """``function(points)``, where clouds do not interact and only ``points`` takes a gradient.

    Each worker takes whole chunks of about ``chunk_points`` points through both passes, which
    keeps activations in cache and costs one synchronisation a pass.
    """
    chunks = [
        slice(share.start + span.start, share.start + span.stop)
        for share in shares(len(points))
        for span in spans(share.stop - share.start, chunk_points // points.shape[1])
    ]
    if len(chunks) == 1:
        return function(points)
    wants_gradient = points.requires_grad and torch.is_grad_enabled()

    def tuned() -> tuple[Array, Pullback]:
        def forward(chunk: slice) -> tuple[Tensor, Tensor]:
            with torch.set_grad_enabled(wants_gradient):
                part = points.detach()[chunk].clone().requires_grad_(wants_gradient)
                return part, function(part)

        graphs = parallel_map(forward, chunks)

        def pullback(gradient: Array) -> list[Array]:
            def backward(index: int) -> Array:
                part, result = graphs[index]
                to_result = torch.from_numpy(gradient[chunks[index]])
                return as_array(torch.autograd.grad(result, part, to_result, retain_graph=True)[0])

            return [np.concatenate(parallel_map(backward, range(len(chunks))))]

        return np.concatenate([as_array(result) for _, result in graphs]), pullback

    return differentiable(function, tuned, points)
