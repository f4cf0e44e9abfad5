"""How a search moves on from its gradient."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .searches import Searches

if TYPE_CHECKING:
    from .gradient import GradientAttack

_BETAS = (0.9, 0.999)


class Adam:
    def __init__(self, attack: "GradientAttack", like: Tensor) -> None:
        self.rate = attack.learning_rate
        # The bias corrections, from a table so that a search's step size has no batch in it.
        counts = torch.arange(1, attack.steps + 2, dtype=torch.float64)
        self.corrections = [(1 - beta**counts).to(like) for beta in _BETAS]

    def __call__(self, searches: Searches, gradient: Tensor) -> Tensor:
        """The step to subtract from the offsets."""
        # Separate multiplications and additions: fused ones round differently along a batch.
        searches.mean = _BETAS[0] * searches.mean + (1 - _BETAS[0]) * gradient
        searches.square = _BETAS[1] * searches.square + (1 - _BETAS[1]) * gradient.square()
        first, second = (table[searches.step][:, None, None] for table in self.corrections)
        return self.rate * (searches.mean / first / ((searches.square / second).sqrt() + 1e-8))


class Normalised:
    def __init__(self, attack: "GradientAttack") -> None:
        self.rate = attack.learning_rate

    def __call__(self, searches: Searches, gradient: Tensor) -> Tensor:
        size = gradient.double().square().mean(dim=(1, 2), keepdim=True).sqrt().clamp(min=1e-300)
        return self.rate * (gradient / size).to(gradient)


class Steepest:
    """Steps of one length in the budget's norm, along the sum of L1-normalised gradients."""

    def __init__(
        self, attack: "GradientAttack", full_step: Callable[[Searches, Tensor], Tensor]
    ) -> None:
        self.share, self.momentum = attack.learning_rate / attack.steps, attack.momentum
        self.full_step = full_step

    def __call__(self, searches: Searches, gradient: Tensor) -> Tensor:
        size = gradient.double().abs().mean(dim=(1, 2), keepdim=True).clamp(min=1e-300)
        searches.mean = self.momentum * searches.mean + (gradient / size).to(gradient)
        return self.share * self.full_step(searches, searches.mean)
