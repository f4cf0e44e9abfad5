"""Estimates of time, from a few timed passes of each model."""

import time
from collections.abc import Sequence

from ..data import Dataset
from .bench import Bench
from .grid import ADVERSARIAL_TRAINING, Judge, SetKey

_TIMED_CLOUDS = 4
# A gradient pass over a forward pass, and what a further budget adds to an attack.
_BOTH_PASSES, _FURTHER_BUDGET = 1.5, 0.3


class Costs:
    """In seconds a cloud."""

    def __init__(self, bench: Bench, data: Dataset) -> None:
        self.bench, self.sample = bench, data.select(slice(_TIMED_CLOUDS))
        self._seconds: dict[Judge, float] = {}

    def verdict(self, judge: Judge) -> float:
        if judge.defense == ADVERSARIAL_TRAINING:
            judge = Judge(judge.model)
        if judge not in self._seconds:
            with self.bench.judge(judge, self.sample, 0) as subject:
                subject.victim.predict(self.sample.points[:1])  # Compiles, and fills the caches.
                start = time.perf_counter()
                subject.victim.predict(self.sample.points)
                self._seconds[judge] = (time.perf_counter() - start) / len(self.sample)
        return self._seconds[judge]

    def gradient(self, judge: Judge) -> float:
        return _BOTH_PASSES * self.verdict(judge)

    def attack(self, keys: Sequence[SetKey]) -> float:
        """For sets that differ only in budget."""
        if not keys:
            return 0.0
        passes = self.bench.attacks[keys[0].attack].typical_passes()
        passes *= 1 + _FURTHER_BUDGET * (len(keys) - 1)
        return passes * self.gradient(Judge(keys[0].victim, keys[0].through))
