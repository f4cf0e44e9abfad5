"""The table of one row a cloud and evaluator, gathered as jobs end."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .manifest import NONE, SetEntry
from .point_verdicts import PREDICTED, Predicted
from .scorer import Columns

FLAGS = [
    "clean_correct",
    "correct",
    "success",
    "shuffled_success",
    "noise_success",
    "noise_correct",
    "noise_matched",
    "masked",
]


class Outcomes:
    def __init__(self) -> None:
        # By set, then by the position of a job's first cloud: the columns of each evaluator.
        self._found: dict[Any, dict[int, list[Columns]]] = defaultdict(dict)
        # Results are counted again as each set ends.
        self._tables: dict[Any, list[pd.DataFrame]] = {}

    def add(self, entry: SetEntry, first: int, columns: list[Columns]) -> None:
        self._found[entry.place][first] = columns
        self._tables.pop(entry.place, None)

    def is_whole(self, entry: SetEntry) -> bool:
        return (
            sum(len(found[0]["id"]) for found in self._found[entry.place].values()) == entry.clouds
        )

    def so_far(self, entry: SetEntry) -> str:
        """The figure of a set that is being made, on the model that it is made for."""
        if entry.opponent not in entry.evaluators:
            return entry.attack
        own = [
            found[entry.evaluators.index(entry.opponent)]
            for found in self._found[entry.place].values()
        ]
        fooled = np.concatenate([columns["success"] for columns in own])
        behind = f" through {entry.through}" if entry.opponent.is_defended else ""
        within = "" if entry.budget == NONE else f" within {entry.budget}"
        if "overlaps" in own[0]:
            left = np.concatenate([columns["iou"] for columns in own]).mean()
            return f"{entry.attack}{within} leaves {entry.victim}{behind} an mIoU of {left:.0%}"
        count = f"{fooled.sum()} of {len(fooled)}"
        return f"{entry.attack}{within} fools {entry.victim}{behind} on {count}"

    def table(self, sets: Sequence[SetEntry]) -> pd.DataFrame:
        for entry in sets:
            if entry.place not in self._tables:
                self._tables[entry.place] = list(self._tables_of(entry))
        tables = [table for entry in sets for table in self._tables[entry.place]]
        if not tables:
            return pd.DataFrame()
        table = pd.concat(tables, ignore_index=True)
        return table.astype({name: "boolean" for name in FLAGS if name in table})

    def predictions(self, entry: SetEntry) -> list[Predicted]:
        """Those of the segmenter that a set was made against; none for any other set."""
        jobs = (columns for _, columns in sorted(self._found[entry.place].items()))
        return [cloud for job in jobs for own in job for cloud in own.get(PREDICTED, ())]

    def _tables_of(self, entry: SetEntry) -> Iterator[pd.DataFrame]:
        jobs = [columns for _, columns in sorted(self._found[entry.place].items())]
        for place, evaluator in enumerate(entry.evaluators):
            keys = {
                "victim": entry.victim,
                "attack": entry.attack,
                "budget": entry.budget,
                "defense": evaluator.defense,
                "attacker": entry.attacker_for(evaluator),
                "evaluated_on": evaluator.model,
                "seed": entry.seed,
                "kept": entry.kept,
            }
            own = [columns[place] for columns in jobs]
            names = (name for name in own[0] if name != PREDICTED)
            found = {name: np.concatenate([part[name] for part in own]) for name in names}
            if entry.label is not None:
                found["label"] = np.full(len(found["id"]), entry.label, object)
            yield pd.DataFrame(keys | found)
