"""Cutting a source's work into jobs, each short enough that losing it costs little."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .experiment import Experiment
from .jobs import Job
from .manifest import SetEntry
from .sources import Source
from .store import Span, Store

# A job aims at this many seconds. It is the longer where its clouds share one pool of searches,
# since the cores idle as a pool runs dry.
_SECONDS, _POOLED_SECONDS = 5, 30
_MOST_CLOUDS, _MOST_POINTS = 50, 2**17
# A source's first job has at most this many clouds, and each later one this many times as many.
_FIRST_CLOUDS, _GROWTH = 12, 3
# Verdicts on a cloud, its control and its shuffle.
_VERSIONS = 2.5


class Planned(NamedTuple):
    job: Job
    source: Source
    spans: list[Span]
    seconds: float


class Planner:
    """Jobs are cut as they are asked for, by the pace of those that have ended.

    The cuts change no cloud: they fall between fixed batches wherever a batch could matter.
    """

    def __init__(self, experiment: Experiment, store: Store) -> None:
        self.experiment, self.store = experiment, store
        # By source: the seconds a cloud, and the clouds, of its latest job.
        self._pace: dict[Source, tuple[float, int]] = {}

    def note(self, planned: Planned, seconds: float) -> None:
        count = len(planned.job.source.data)
        self._pace[planned.source] = seconds / count, count

    def stored(self, *, with_clouds: bool = True) -> Iterator[Planned]:
        """Jobs that score what the store holds. Without its clouds, they can only be counted."""
        for source in self.experiment.sources:
            together = defaultdict(list)
            for entry in source.sets:
                for span in self.store.spans(self.experiment.name_of(entry)):
                    together[span.start, span.stop].append((entry, span))
            for (start, stop), pairs in sorted(together.items()):
                sets, spans = zip(*pairs, strict=True)
                pieces = tuple(self.store[span] for span in spans) if with_clouds else ()
                part = source.part(slice(start, stop), sets)
                yield Planned(Job(part, pieces), source, list(spans), self._scoring(part))

    def missing(self, *, cautious: bool = True) -> Iterator[Planned]:
        """Jobs that make the rest. If ``cautious``, the estimates are not trusted at first."""
        for source in self.experiment.sources:
            for sets, start, stop in self._gaps(source):
                batch, whole = (
                    source.batch(self.experiment.parts),
                    source.part(slice(start, stop), sets),
                )
                making = whole.seconds(self.experiment.costs)
                estimate = making + self._scoring(whole) / len(whole.data)
                while start < stop:
                    end = min(start + self._size(source, batch, estimate, cautious), stop)
                    spans = [Span(self.experiment.name_of(entry), start, end) for entry in sets]
                    job = Job(source.part(slice(start, end), sets), batch=batch)
                    yield Planned(job, source, spans, (end - start) * estimate)
                    start = end

    def _size(self, source: Source, batch: int | None, estimate: float, cautious: bool) -> int:
        most = min(_MOST_CLOUDS, _MOST_POINTS // max(map(len, source.data.points)))
        if cautious:
            estimate, latest = self._pace.get(source, (estimate, 0))
            most = min(most, max(_GROWTH * latest, _FIRST_CLOUDS))
        count = min(int((_SECONDS if batch else _POOLED_SECONDS) / max(estimate, 1e-9)), most)
        return max(count // batch, 1) * batch if batch else max(count, 2)

    def _scoring(self, part: Source) -> float:
        evaluators = (evaluator for entry in part.sets for evaluator in entry.evaluators)
        versions = _VERSIONS if part.has_controls else 1
        return versions * len(part.data) * sum(map(self.experiment.costs.verdict, evaluators))

    def _gaps(self, source: Source) -> list[tuple[list[SetEntry], int, int]]:
        """Each run of clouds that is not stored, with the sets that lack it."""
        lacking = defaultdict(list)
        for entry in source.sets:
            is_missing = np.ones(len(source.data), int)
            for span in self.store.spans(self.experiment.name_of(entry)):
                is_missing[span.start : span.stop] = 0
            edges = np.flatnonzero(np.diff(is_missing, prepend=0, append=0))
            for start, stop in edges.reshape(-1, 2).tolist():
                lacking[start, stop].append(entry)
        return [(sets, start, stop) for (start, stop), sets in sorted(lacking.items())]
