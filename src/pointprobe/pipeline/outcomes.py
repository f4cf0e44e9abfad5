"""The table of one row a cloud and judge, gathered as jobs end."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .manifest import NONE, SetEntry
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
        # By set, then by the position of a job's first cloud: the columns of each judge.
        self._found: dict[Any, dict[int, list[Columns]]] = defaultdict(dict)

    def add(self, entry: SetEntry, first: int, columns: list[Columns]) -> None:
        self._found[entry.place][first] = columns

    def so_far(self, entry: SetEntry) -> str:
        """The figure of a set that is being made, on the model that it is made for."""
        if entry.opponent not in entry.judges:
            return entry.attack
        own = [
            found[entry.judges.index(entry.opponent)] for found in self._found[entry.place].values()
        ]
        fooled = np.concatenate([columns["success"] for columns in own])
        behind = f" through {entry.through}" if entry.opponent.is_defended else ""
        within = "" if entry.budget == NONE else f" within {entry.budget}"
        count = f"{fooled.sum()} of {len(fooled)}"
        return f"{entry.attack}{within} fools {entry.victim}{behind} on {count}"

    def table(self, sets: Sequence[SetEntry]) -> pd.DataFrame:
        tables = []
        for entry in sets:
            jobs = [columns for _, columns in sorted(self._found[entry.place].items())]
            for place, judge in enumerate(entry.judges):
                keys = {
                    "victim": entry.victim,
                    "attack": entry.attack,
                    "budget": entry.budget,
                    "defense": judge.defense,
                    "attacker": entry.attacker_for(judge),
                    "evaluated_on": judge.model,
                    "seed": entry.seed,
                    "kept": entry.kept,
                }
                own = [columns[place] for columns in jobs]
                found = {name: np.concatenate([part[name] for part in own]) for name in own[0]}
                if entry.label is not None:
                    found["label"] = np.full(len(found["id"]), entry.label, object)
                tables.append(pd.DataFrame(keys | found).astype(dict.fromkeys(FLAGS, "boolean")))
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
