"""Estimates of time, from a few timed passes of each model."""

import time

from ..data import Dataset
from ..models.accelerating import known_gain
from .manifest import Evaluator
from .parts import ADVERSARIAL_TRAINING, Parts

_TIMED_CLOUDS = 4
# A gradient pass over a forward pass.
_BOTH_PASSES = 1.5


class Costs:
    """In seconds a cloud."""

    def __init__(self, parts: Parts, data: Dataset) -> None:
        self.parts, self.sample = parts, data.select(slice(_TIMED_CLOUDS))
        self._seconds: dict[Evaluator, float] = {}

    def verdict(self, evaluator: Evaluator) -> float:
        if evaluator.defense == ADVERSARIAL_TRAINING:
            evaluator = Evaluator(evaluator.model)
        if evaluator not in self._seconds:
            classifier, first = self.parts.classifier(evaluator), self.sample.select(slice(1))
            classifier.predict(first.points, first)  # Compiles, and fills the caches.
            start = time.perf_counter()
            classifier.predict(self.sample.points, self.sample)
            self._seconds[evaluator] = (time.perf_counter() - start) / len(self.sample)
        return self._seconds[evaluator]

    def gradient(self, evaluator: Evaluator) -> float:
        gain = known_gain(self.parts.classifier(Evaluator(evaluator.model)))
        return _BOTH_PASSES * self.verdict(evaluator) / gain
