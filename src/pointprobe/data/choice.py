"""Which of a source's clouds the caller asked for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError, check_whole
from .classes import positions_of
from .layouts import EmptySplit
from .splits import balanced_sample, split_mask
from .stored import MAX_POINTS, Stored


@dataclass
class Choice:
    split: str
    limit: int | None
    classes: Sequence[str]
    exclude: Collection[str]
    seed: int
    holds_out: bool = True
    ignore: Sequence[str | int] = ()

    def __post_init__(self) -> None:
        check_whole("seed", self.seed, 0)
        if self.limit is not None:
            check_whole("limit", self.limit, 1, MAX_POINTS)
        for name, value in (
            ("classes", self.classes),
            ("exclude", self.exclude),
            ("ignore", self.ignore),
        ):
            if isinstance(value, str | int):
                raise InputError(f"{name} must be a list, such as [{value!r}]")
        self.exclude = frozenset(self.exclude)

    def candidates(self, labels: np.ndarray, names: Sequence[str], has_splits: bool) -> np.ndarray:
        """The positions that are in the split and in the classes."""
        wanted = split_mask(labels, self.split, has_splits or not self.holds_out)
        if self.classes:
            found = positions_of(self.classes, names)
            if -1 in found:
                raise InputError(f"the data has no class named {self.classes[found.index(-1)]!r}")
            wanted &= np.isin(labels, found)
        if not wanted.any():
            raise EmptySplit(f"the {self.split} split has no clouds")
        return np.flatnonzero(wanted)

    def is_kept(self, stored: Stored) -> np.ndarray:
        """For each cloud of a file, whether it escapes ``exclude``."""
        count = len(stored.ids)
        if not self.exclude:
            return np.ones(count, bool)
        return np.array([stored.fingerprint(index) not in self.exclude for index in range(count)])

    def sample(self, kept: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Up to ``limit`` of the candidates that were ``kept``."""
        if len(kept) == 0:
            raise EmptySplit(
                "the weights were trained on all of these clouds; give data that they have not seen"
            )
        return kept[balanced_sample(labels[kept], self.limit, self.seed)] if self.limit else kept
