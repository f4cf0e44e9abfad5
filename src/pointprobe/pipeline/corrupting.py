"""Corruptions as a source of clouds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from ..corruptions.applying import corrupted_set, derived
from ..corruptions.published import read_clouds
from ..data import Dataset
from ..data.drawing import DRAWN_POINTS, thinned
from ..data.point_labels import IGNORED
from ..geometry import Clouds
from .manifest import Evaluator, SetEntry
from .rates import is_spoilt
from .scorer import Scorer
from .sources import Made, Source, Workplace

# A set's severity stands in the place of an attack's budget.
SEVERITY = "severity="


def corruption_entry(
    name: str, severity: int, seed: int, evaluators: Sequence[Evaluator]
) -> SetEntry:
    """It has no victim, so all models see the same clouds."""
    budget = f"{SEVERITY}{severity}"
    return SetEntry(
        attack=name, budget=budget, seed=seed, source="corruption", evaluators=(*evaluators,)
    )


def severity_of(entry: SetEntry) -> int:
    return int(entry.budget.removeprefix(SEVERITY))


def failures(rows: pd.DataFrame, model: str) -> pd.DataFrame:
    """For each corruption, the row of one cloud that it broke: at the middle severity, or near."""
    if rows.empty:
        return rows
    rows = rows[(rows["model"] == model) & is_spoilt(rows)]
    rows = rows.sample(frac=1, random_state=0)  # Or one fragile cloud would stand for all.
    rows = rows.sort_values("severity", key=lambda levels: (levels - 3).abs(), kind="stable")
    return rows.drop_duplicates("corruption")


def failed_clouds(
    sources: Sequence[Source], rows: pd.DataFrame, scorer: Scorer
) -> dict[str, np.ndarray]:
    """The clouds of ``failures``, made again, by corruption.

    For a segmenter, a fourth column is 1 at the points that it gets wrong.
    """
    makers = {
        (entry.attack, severity_of(entry), entry.seed): (source, entry)
        for source in sources
        if isinstance(source, CorruptionSource)
        for entry in source.sets
    }
    found = {}
    for row in rows.itertuples():
        source, entry = makers[row.corruption, row.severity, row.seed]
        part = source.part(slice(row.cloud, row.cloud + 1), [entry])
        data = part.made_set(part.corrupted()[0])
        cloud = data.points[0].numpy(force=True)
        if (labels := scorer.renumbered(row.model, data).point_labels) is not None:
            (predicted,) = scorer.predictions(Evaluator(row.model, row.defense), data, row.seed)
            cloud = np.column_stack([cloud, (labels[0] != IGNORED) & (predicted != labels[0])])
        found[entry.attack] = thinned(cloud, DRAWN_POINTS)
    return found


@dataclass(frozen=True, eq=False)
class CorruptionSource(Source):
    """One corruption of ``data``, with a set for each severity."""

    has_controls = False
    # A benchmark's clouds would take gigabytes, and each is made in a millisecond or two.
    is_stored = False

    def make(self, place: Workplace) -> list[Made]:
        return self.corrupted()

    def corrupted(self) -> list[Made]:
        versions = [
            corrupted_set(self.data, entry.attack, severity_of(entry), entry.seed, self.first)
            for entry in self.sets
        ]
        return [Made(v.points, features=v.features, point_labels=v.point_labels) for v in versions]

    @property
    def baseline(self) -> Clouds:
        return self.data.points

    def made_set(self, made: Made) -> Dataset:
        return derived(self.data, made.points, made.features, made.point_labels)


@dataclass(frozen=True, eq=False)
class PublishedSource(CorruptionSource):
    """Its clouds are read from a benchmark's own ``files``, by corruption and severity."""

    files: Mapping[tuple[str, int], Path] = field(default_factory=dict)

    def corrupted(self) -> list[Made]:
        rows = slice(self.first, self.first + len(self.data))
        return [Made(read_clouds(self.files[e.attack, severity_of(e)], rows)) for e in self.sets]
