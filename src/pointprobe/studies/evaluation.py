"""The results of a run."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from ..data import Dataset
from .grid import SetKey
from .rates import summarise, worst_case

Key = TypeVar("Key")


class Sets(Mapping[Key, Dataset]):
    """Adversarial sets, each read when it is asked for, so that memory holds one at a time."""

    def __init__(self, readers: Mapping[Key, Callable[[], Dataset]]) -> None:
        self._readers = readers

    def __getitem__(self, key: Key) -> Dataset:
        return self._readers[key]()

    def __iter__(self) -> Iterator[Key]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


@dataclass(eq=False, repr=False)
class Evaluation:
    # What `run.json` holds.
    settings: dict[str, Any]
    # One row for each cloud of each set and judge.
    clouds: pd.DataFrame
    sets: Mapping[SetKey, Dataset] = field(default_factory=dict)
    folder: Path | None = None

    @property
    def notes(self) -> list[str]:
        """What was found or assumed about the set-up."""
        return self.settings["notes"]

    @property
    def doubts(self) -> list[str]:
        """What makes the figures doubtful."""
        return self.settings["doubts"]

    @cached_property
    def summary(self) -> pd.DataFrame:
        return self._with_data(summarise(self.clouds))

    @cached_property
    def worst_case(self) -> pd.DataFrame:
        """Empty for a scored set, which was not made for the models that classified it."""
        if self.settings["scored"]:
            return pd.DataFrame()
        return self._with_data(worst_case(self.clouds))

    def _with_data(self, table: pd.DataFrame) -> pd.DataFrame:
        if len(table):
            table.insert(0, "data", self.settings["data"]["name"])
            table.insert(1, "synthetic", self.settings["data"]["synthetic"])
        return table
