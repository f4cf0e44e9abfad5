"""The numerical check of an equivalent against the model, on the user's own clouds."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..geometry import low_precision
from ..randomness import Draws, generator_states, seeded
from ..workers import parallel_map
from .tally import Tally

Model = Callable[..., Any]
# Calls a model, in whatever way it takes its clouds [B, N, C], for its logits [B, K] or [B, N, K].
Logits = Callable[[Model, Tensor], Tensor]

# Shares of the logits' range and of the gradient's length. Rounding tips near-ties in pools, which
# moves a gradient by a few percent; a wrong rewrite moves far more.
_LOGIT_TOLERANCE, _GRADIENT_TOLERANCE = 0.002, 0.05
_AGREEING_POINTS = 0.95
# Products in 16 bits tip more near-ties, and need only leave a search its direction.
_ALLOWANCE_FOR_ROUNDING = 10
# Points on a grid have exact ties, which each search breaks in its own way. This share of a
# cloud's size breaks them for all alike.
_JITTER = 1e-4


class Pass(NamedTuple):
    logits: Tensor
    gradient: Tensor
    seconds: float


def _errors(ours: Pass, theirs: Pass) -> Tensor:
    """Of the logits and of the gradient [2, B], as multiples of their tolerances."""
    spread = theirs.logits.amax(dim=-1) - theirs.logits.amin(dim=-1)
    of_logits = (ours.logits - theirs.logits).abs().amax(dim=-1)
    of_logits = of_logits / (_LOGIT_TOLERANCE * spread).clamp(min=1e-30)
    if of_logits.ndim > 1:  # A tipped near-tie changes a segmenter's logits at a few points.
        of_logits = of_logits.quantile(_AGREEING_POINTS, dim=1)
    of_gradient = (ours.gradient - theirs.gradient).norm(dim=1)
    allowed = (_GRADIENT_TOLERANCE * theirs.gradient.norm(dim=1)).clamp(min=1e-30)
    return torch.stack([of_logits, of_gradient / allowed])


def _warm(job: Callable[[], object]) -> float:
    """The seconds of a second call."""
    with seeded(0):
        job()
        start = time.perf_counter()
        job()
        return time.perf_counter() - start


class Trials:
    """Two clouds must agree; or three of four, since rounding can tip one neighbour graph."""

    def __init__(self, model: Model, logits: Logits, clouds: Tensor) -> None:
        self.model, self.logits, self.batch = model, logits, 1
        rows = torch.arange(4, device=clouds.device)
        self.clouds = clouds[rows % len(clouds)]
        points = self.clouds[..., :3]
        noise = Draws.by_position(0, rows).normal(*points.shape[1:])
        points += _JITTER * points.std(dim=1, correction=0).amax(dim=1)[:, None, None] * noise
        self._expected: dict[int, Pass] = {}

    def begin(self, batch: int) -> None:
        """``batch`` is how many clouds may go through the model at once: 1 or 2."""
        self.batch = batch
        self._theirs(0)

    def passes(self, candidate: Model) -> bool:
        try:
            first = self._agreeing(candidate, 0)
            return first == 2 or (first == 1 and self._agreeing(candidate, 1) == 2)
        except Exception:  # The model's code may need real tensors.
            return False

    def tolerates_rounding(self, candidate: Model) -> bool:
        with low_precision():
            errors = _errors(self._pass(candidate, self.clouds[:2]), self._theirs(0))
        return bool((errors.mean(dim=1) <= _ALLOWANCE_FOR_ROUNDING).all())

    def tally(self, model: Model, keeps_graph: bool = True) -> Tally:
        """Of one cloud's forward pass."""
        points = self.clouds[:1].clone().requires_grad_(keeps_graph)
        with seeded(0), torch.set_grad_enabled(keeps_graph):
            states = generator_states()
            with Tally() as tally:
                self.logits(model, points)
            tally.has_drawn = states != generator_states()
        return tally

    def gain(self, candidate: Model, workers: int, batch: int) -> float:
        """With each of ``workers`` on up to ``batch`` clouds of its own."""
        clouds = self.clouds[:batch]
        ours = _warm(lambda: parallel_map(partial(self._gradient, candidate), [clouds] * workers))
        with low_precision(False):
            alone = _warm(lambda: self._gradient(self.model, clouds[:1]))
        return min(alone, self._theirs(0).seconds / 2) * workers * len(clouds) / ours

    def _theirs(self, pair: int) -> Pass:
        if pair not in self._expected:
            with low_precision(False):
                self._expected[pair] = self._pass(self.model, self.clouds.split(2)[pair])
        return self._expected[pair]

    def _agreeing(self, candidate: Model, pair: int) -> int:
        ours = self._pass(candidate, self.clouds.split(2)[pair])
        return int((_errors(ours, self._theirs(pair)) <= 1).all(dim=0).sum())

    def _pass(self, model: Model, clouds: Tensor) -> Pass:
        results, start = [], time.perf_counter()
        for batch in clouds.split(self.batch):
            with seeded(0):
                results.append(self._gradient(model, batch))
        logits, gradients = map(torch.cat, zip(*results, strict=True))
        return Pass(logits, gradients, time.perf_counter() - start)

    def _gradient(self, model: Model, clouds: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the gradient of a random mixture of them."""
        points = clouds.clone().requires_grad_()
        with torch.enable_grad():
            scores = self.logits(model, points)
            mixture = torch.randn(scores.shape, generator=torch.Generator().manual_seed(0))
            (gradient,) = torch.autograd.grad(scores, points, mixture.to(scores))
        return scores.detach().cpu(), gradient.flatten(1).cpu()
