"""The numerical check of an equivalent against the model, on the user's own clouds."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..randomness import Draws, seeded

Model = Callable[..., Any]
# Calls a model, in whatever way it takes its clouds [B, N, C], for its logits [B, K].
Logits = Callable[[Model, Tensor], Tensor]

# Shares of the logits' range and of the gradient's length. Rounding tips near-ties in pools, which
# moves a gradient by a few percent; a wrong rewrite moves far more.
_LOGIT_TOLERANCE, _GRADIENT_TOLERANCE = 0.002, 0.05
# Points on a grid have exact ties, which each search breaks in its own way. This share of a
# cloud's size breaks them for all alike.
_JITTER = 1e-4


class Pass(NamedTuple):
    logits: Tensor
    gradient: Tensor
    seconds: float


class Trials:
    """Two clouds must agree; or three of four, since rounding can tip one neighbour graph."""

    def __init__(self, model: Model, logits: Logits, clouds: Tensor) -> None:
        self.model, self.logits, self.batch = model, logits, 1
        rows = torch.arange(4, device=clouds.device)
        self.clouds = clouds[rows % len(clouds)]
        points = self.clouds[..., :3]
        noise = Draws.by_position(0, rows).normal(*points.shape[1:])
        points += _JITTER * points.std(dim=1).amax(dim=1)[:, None, None] * noise
        self._expected: dict[int, Pass] = {}

    def begin(self, batch: int) -> None:
        """``batch`` is how many clouds may go through the model at once: 1 or 2."""
        self.batch = batch
        self._theirs(0)

    def passes(self, candidate: Model) -> bool:
        first = self._agreeing(candidate, 0)
        return first == 2 or (first == 1 and self._agreeing(candidate, 1) == 2)

    def gain(self, candidate: Model) -> float:
        return self._theirs(0).seconds / self._pass(candidate, 0).seconds

    def _theirs(self, pair: int) -> Pass:
        if pair not in self._expected:
            self._expected[pair] = self._pass(self.model, pair)
        return self._expected[pair]

    def _agreeing(self, candidate: Model, pair: int) -> int:
        ours, theirs = self._pass(candidate, pair), self._theirs(pair)
        spread = theirs.logits.amax(dim=1) - theirs.logits.amin(dim=1)
        logit_error = (ours.logits - theirs.logits).abs().amax(dim=1)
        gradient_error = (ours.gradient - theirs.gradient).norm(dim=1)
        agrees = gradient_error <= _GRADIENT_TOLERANCE * theirs.gradient.norm(dim=1)
        return int((agrees & (logit_error <= _LOGIT_TOLERANCE * spread)).sum())

    def _pass(self, model: Model, pair: int) -> Pass:
        """The gradient is that of a random mixture of the logits."""
        logits, gradients, start = [], [], time.perf_counter()
        for batch in self.clouds[2 * pair : 2 * pair + 2].split(self.batch):
            points = batch.clone().requires_grad_()
            with seeded(0), torch.enable_grad():
                scores = self.logits(model, points)
                mixture = torch.randn(scores.shape, generator=torch.Generator().manual_seed(0))
                (gradient,) = torch.autograd.grad(scores, points, mixture.to(scores))
            logits.append(scores.detach().cpu())
            gradients.append(gradient.flatten(1).cpu())
        return Pass(torch.cat(logits), torch.cat(gradients), time.perf_counter() - start)
