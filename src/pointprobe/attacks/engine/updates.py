"""How a search moves on from its gradient."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ... import geometry
from .context import Context
from .searches import Observation

_BETAS = (0.9, 0.999)


class Update:
    """The part of the loop that moves the iterate. It must not wait for the device.

    Its memory is a tensor, or a tuple of them, with one entry a search, and lasts for a round.

    Example:
        >>> import pointprobe as pp
        >>> class Tenth(pp.attacks.Update):
        ...     def __call__(self, memory, seen, context):
        ...         return memory, context.offsets - 0.1 * context.steepest(seen.gradient)
        >>> class Plain(pp.attacks.IterativeAttack):
        ...     def update_rule(self):
        ...         return Tenth()
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> Plain(steps=3)(model, data.points, data.labels, budget=pp.L2(1)).points.shape
        torch.Size([1, 1024, 3])
    """

    def start(self, context: Context) -> Any:
        """The memory at the start of a round."""
        return ()

    def __call__(self, memory: Any, seen: Observation, context: Context) -> tuple[Any, Tensor]:
        """The new memory, and the next offsets [S, N, 3], which the loop then projects."""
        raise NotImplementedError


@dataclass(frozen=True)
class Adam(Update):
    rate: float

    def start(self, context: Context) -> Any:
        zeros, ones = torch.zeros_like(context.offsets), torch.ones_like(context.offsets[:, :1, :1])
        return zeros, zeros, ones, ones

    def __call__(self, memory: Any, seen: Observation, context: Context) -> tuple[Any, Tensor]:
        # Plain multiplications and additions: fused ones, and powers, round differently by batch.
        mean = _BETAS[0] * memory[0] + (1 - _BETAS[0]) * seen.gradient
        square = _BETAS[1] * memory[1] + (1 - _BETAS[1]) * seen.gradient.square()
        first, second = _BETAS[0] * memory[2], _BETAS[1] * memory[3]
        move = mean / (1 - first) / ((square / (1 - second)).sqrt() + 1e-8)
        return (mean, square, first, second), context.offsets - self.rate * move


@dataclass(frozen=True)
class Normalised(Update):
    """Steps along the gradient, by a root mean square of ``rate``."""

    rate: float

    def __call__(self, memory: Any, seen: Observation, context: Context) -> tuple[Any, Tensor]:
        size = geometry.lengths(seen.gradient, (1, 2)) / seen.gradient[0].numel() ** 0.5
        return memory, context.offsets - self.rate * (seen.gradient / size).float()


@dataclass(frozen=True)
class Steepest(Update):
    """Steps of a ``share`` of the budget, along the running sum of L1-normalised gradients."""

    share: float
    momentum: float

    def start(self, context: Context) -> Any:
        return torch.zeros_like(context.offsets)

    def __call__(self, memory: Any, seen: Observation, context: Context) -> tuple[Any, Tensor]:
        size = geometry.widened(seen.gradient).abs().mean(dim=(1, 2), keepdim=True)
        direction = self.momentum * memory + (seen.gradient / size.clamp(min=1e-37)).float()
        return direction, context.offsets - self.share * context.steepest(direction)


@dataclass(frozen=True)
class Decaying(Update):
    """Another update, whose moves shrink evenly to nothing over ``steps``."""

    inner: Update
    steps: int

    def start(self, context: Context) -> Any:
        return self.inner.start(context)

    def __call__(self, memory: Any, seen: Observation, context: Context) -> tuple[Any, Tensor]:
        memory, offsets = self.inner(memory, seen, context)
        share = (1 - context.step / self.steps)[:, None, None]
        return memory, context.offsets + share * (offsets - context.offsets)


@dataclass(frozen=True)
class ProjectedInLoss(Update):
    """Another update, on a variable that may leave the budget: only a copy of it is projected."""

    inner: Update

    def start(self, context: Context) -> Any:
        return context.offsets, self.inner.start(context)

    def __call__(self, memory: Any, seen: Observation, context: Context) -> tuple[Any, Tensor]:
        free, inner = memory
        variable = free.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(context.project(variable), variable, seen.gradient)
        outside = context.of(context.searches._replace(offsets=free))
        inner, free = self.inner(inner, seen._replace(gradient=gradient), outside)
        return (free, inner), free
