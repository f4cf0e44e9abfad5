"""The results of a run."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data import Dataset
from . import curves, threats
from .corruption_rates import accuracies, scores
from .manifest import Evaluator, Manifest, SetEntry, SetKey
from .point_verdicts import Predicted
from .rates import summarise, worst_case


class Sets(Mapping[Any, Dataset]):
    """A run's sets by key, each read when it is asked for, so that memory holds one at a time."""

    def __init__(
        self,
        readers: Mapping[SetEntry, Callable[[], Dataset]],
        key: Callable[[SetEntry], Any] = lambda entry: entry.key,
    ) -> None:
        self.readers, self.entries = readers, {key(entry): entry for entry in readers}

    def __getitem__(self, key: Any) -> Dataset:
        return self.readers[self.entries[key]]()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


@dataclass(eq=False, repr=False)
class Results:
    manifest: Manifest
    # One row for each cloud of each set and evaluator.
    clouds: pd.DataFrame
    sets: Sets
    folder: Path | None = None
    # Likewise for the corrupted sets, which are kept apart from all of the above.
    corrupted: pd.DataFrame = field(default_factory=pd.DataFrame)
    # For pictures: one cloud of each corruption that fooled the first victim.
    corrupted_failures: Mapping[str, np.ndarray] = field(default_factory=dict)
    # For each set made on a segmenter: its class for each point of each cloud.
    predictions: Mapping[SetKey, list[Predicted]] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Any]:
        """What `run.json` holds."""
        return self.manifest.model_dump(mode="json")

    @property
    def notes(self) -> list[str]:
        """What was found or assumed about the set-up."""
        return self.manifest.notes

    @property
    def doubts(self) -> list[str]:
        """What makes the figures doubtful."""
        return self.manifest.doubts

    @cached_property
    def summary(self) -> pd.DataFrame:
        if self.clouds.empty:
            return pd.DataFrame()
        measures = [name for name in self.manifest.measures if name in self.clouds]
        return self._with_data(summarise(self.clouds, measures))

    @cached_property
    def corruptions(self) -> pd.DataFrame:
        return self._with_data(accuracies(self.corrupted))

    @cached_property
    def corruption_scores(self) -> pd.DataFrame:
        has_labels = not self.manifest.model_labelled
        return self._with_data(scores(self.corruptions, has_labels=has_labels))

    @cached_property
    def worst_case(self) -> pd.DataFrame:
        """Each victim's accuracy under the union of the attacks within each budget.

        It is a worst case only in the rows marked ``standard_suite``. A scored set has no rows,
        since it was not made for the models that classified it. An audit has ``curves`` instead.
        """
        table = self.unions
        return (
            table[table["is_budgeted"]].drop(columns="is_budgeted").reset_index(drop=True)
            if len(table)
            else table
        )

    @cached_property
    def unions(self) -> pd.DataFrame:
        """``worst_case``, with a further row for the attacks that fit no budget."""
        has_curves = self.manifest.audit and not self.manifest.segmentation
        if self.manifest.scored or has_curves or self.clouds.empty:
            return pd.DataFrame()
        is_sound = not (self.manifest.faults or self.clouds["target"].notna().any())
        suites = {
            (*e.opponent, e.budget, e.seed) for e in self.manifest.sets if e.is_suite and is_sound
        }
        return self._with_data(worst_case(self.clouds, suites))

    @cached_property
    def standing(self) -> pd.DataFrame:
        """The rows behind the scorecard. A scored set has none, since its threat is unknown."""
        if self.manifest.scored:
            return pd.DataFrame()
        return threats.standing(self.manifest, self.clouds, self.corrupted)

    @cached_property
    def scorecard(self) -> pd.DataFrame:
        if self.standing.empty:
            return pd.DataFrame()
        segments = self.manifest.segmentation is not None
        return self._with_data(threats.scorecard(self.standing, self.smallest_budgets, segments))

    @cached_property
    def smallest_budgets(self) -> pd.DataFrame:
        audit = self.manifest.audit
        return curves.smallest_budgets(self.clouds, audit) if audit else pd.DataFrame()

    @cached_property
    def curves(self) -> pd.DataFrame:
        found = self.smallest_budgets
        return curves.curves(found) if len(found) else pd.DataFrame()

    def _with_data(self, table: pd.DataFrame) -> pd.DataFrame:
        if len(table):
            table.insert(0, "data", self.manifest.data.name)
            table.insert(1, "synthetic", self.manifest.data.synthetic)
        return table


def rows_of(
    clouds: pd.DataFrame, entry: SetEntry, evaluator: Evaluator | None = None
) -> pd.DataFrame:
    """The rows of one set: those of ``evaluator``, or else those of each evaluator in turn."""
    own: dict[str, Any] = {
        "victim": entry.victim,
        "attack": entry.attack,
        "budget": entry.budget,
        "seed": entry.seed,
    }
    if entry.label is not None:
        own["label"] = entry.label
    else:
        own["attacker"] = entry.attacker_for(entry.opponent)
    if evaluator or entry.opponent.is_defended:
        own["evaluated_on"], own["defense"] = evaluator or entry.opponent
    return clouds[np.logical_and.reduce([clouds[name] == value for name, value in own.items()])]
