"""Corruptions as a source of clouds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..corruptions.applying import corrupted_set, derived
from ..corruptions.published import read_clouds
from ..data import Dataset
from ..geometry import Clouds
from .manifest import Evaluator, SetEntry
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


@dataclass(frozen=True, eq=False)
class CorruptionSource(Source):
    """One corruption of ``data``, with a set for each severity."""

    has_controls = False
    # A benchmark's clouds would take gigabytes, and each is made in a millisecond or two.
    is_stored = False

    def make(self, place: Workplace) -> list[Made]:
        versions = [
            corrupted_set(self.data, entry.attack, severity_of(entry), entry.seed, self.first)
            for entry in self.sets
        ]
        return [Made(version.points, features=version.features) for version in versions]

    @property
    def baseline(self) -> Clouds:
        return self.data.points

    def made_set(self, made: Made) -> Dataset:
        return derived(self.data, made.points, made.features)


@dataclass(frozen=True, eq=False)
class PublishedSource(CorruptionSource):
    """Its clouds are read from a benchmark's own ``files``, by corruption and severity."""

    files: Mapping[tuple[str, int], Path] = field(default_factory=dict)

    def make(self, place: Workplace) -> list[Made]:
        rows = slice(self.first, self.first + len(self.data))
        return [Made(read_clouds(self.files[e.attack, severity_of(e)], rows)) for e in self.sets]
