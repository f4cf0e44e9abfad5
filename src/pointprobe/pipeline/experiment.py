"""All that a run is to do: its sources, its scorer and its manifest."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..data import Dataset
from ..data.point_labels import categories_of
from ..training.loop import Progress
from .costs import Costs
from .identity import data_record, digest, versions
from .manifest import SEGMENTATION_FORMAT_VERSION, Evaluator, Manifest, SegmentationRecord, SetEntry
from .parts import Parts
from .results import Results
from .scorer import Scorer
from .sources import Source

_PROBED_CLOUDS = 4


def _ignore(*_: Any) -> None:
    pass


@dataclass(frozen=True)
class Observer:
    """What a run tells whoever watches it."""

    # Each finding about the set-up.
    note: Callable[[str], None] = _ignore
    # All of the work, and then each part as it ends, in estimated seconds.
    begin: Callable[[float], None] = _ignore
    advance: Callable[[float], None] = _ignore
    # The figure so far of the set that is being made.
    figure: Callable[[str], None] = _ignore
    # The steps of any training.
    progress: Progress = _ignore
    # Given a function for the results of the whole sets, as each ends after the corruptions.
    results: Callable[[Callable[[], Results]], None] = _ignore
    # How the watcher's command line named the model and the data, if there is one.
    options: list[tuple[str, ...]] | None = None


class Preparation(NamedTuple):
    """Work in the run's folder that must come before any job, and its estimated seconds."""

    run: Callable[[Path, Observer], None]
    seconds: Callable[[Costs], float]


@dataclass(eq=False)
class Experiment:
    scorer: Scorer
    sources: Sequence[Source]
    manifest: Manifest
    # The clouds on which the parts are timed and identified.
    sample: Dataset
    # Whether a set-up that looks wrong stops the run, or is only a doubt.
    check: bool = True
    preparations: list[Preparation] = field(default_factory=list)

    @classmethod
    def of(
        cls, scorer: Scorer, sources: Sequence[Source], data: Dataset, check: bool, **known: Any
    ) -> "Experiment":
        """``known`` holds further fields of the manifest."""
        parts, sample = scorer.parts, data.select(slice(_PROBED_CLOUDS))
        sets = [entry for source in sources for entry in source.sets]
        known.setdefault("sets", sets)
        probes = {
            name: scorer.logits(Evaluator(name), sample, 0).softmax(dim=1) for name in parts.models
        }
        if parts.segments:
            has_parts = bool(categories_of(data.point_class_names))
            known["segmentation"] = SegmentationRecord(has_parts=has_parts, goal=data.goal)
            known["format_version"] = SEGMENTATION_FORMAT_VERSION
        manifest = Manifest(
            versions=versions(),
            data=data_record(data),
            targeted=any(source.data.targets is not None or source.data.goal for source in sources),
            seeds=list(dict.fromkeys(entry.seed for entry in sets)),
            probes={name: found.amax(dim=1).tolist() for name, found in probes.items()},
            **parts.records(sample.select(slice(1)))._asdict(),
            **known,
        )
        return cls(scorer, sources, manifest, sample, check)

    @property
    def parts(self) -> Parts:
        return self.scorer.parts

    @cached_property
    def costs(self) -> Costs:
        return Costs(self.parts, self.sample)

    @cached_property
    def _names(self) -> dict[Any, str]:
        names: dict[Any, str] = {}
        ours = [v for k, v in self.manifest.versions.items() if "pointprobe" in k]
        for source in self.sources:
            common = digest(ours, source.depends_on(self.manifest))
            names |= {
                entry.place: digest(common, entry.place, entry.evaluators[0])
                for entry in source.sets
            }
        return names

    def with_files_of(self, manifest: Manifest) -> "Experiment":
        """With each source's sets as ``manifest`` lists them, where they have their file names."""
        entries = {entry.place: entry for entry in manifest.sets}
        sources = [replace(s, sets=tuple(entries[e.place] for e in s.sets)) for s in self.sources]
        other = copy.copy(self)
        other.sources = sources
        return other

    def name_of(self, entry: SetEntry) -> str:
        """A digest of all that a set's clouds depend on."""
        return self._names[entry.place]

    def identity(self) -> str:
        """A digest of the whole set-up."""
        return digest(
            self.manifest.model_dump(include={"data", "models", "defenses", "sets"}),
            sorted(self._names.values()),
        )
