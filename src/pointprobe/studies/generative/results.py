"""The results of a generative run."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ...pipeline.manifest import NONE, Manifest, SetEntry
from ...pipeline.rates import DISTANCES, rate
from ...pipeline.results import Sets

REAL, FIRST_STAGE = "real", "stage 1"
# In the name of a method, before the defence that it was trained behind.
THROUGH = " through "
JUDGED = ("auxiliary_agrees", "realistic", "noise_auxiliary_agrees", "noise_realistic")
# What a generative run calls the scorer's columns.
_COLUMNS = {
    "attack": "method",
    **{name: name for name in ("label", "victim", "evaluated_on", "defense", "id", "prediction")},
    "success": "fooled",
    "correct": "agrees",
    **{name: name for name in JUDGED},
    "noise_success": "noise_fooled",
    "shuffled_success": "shuffled_fooled",
    **{name: name for name in DISTANCES},
}


class Made(NamedTuple):
    """The key of a set of clouds. Real and stage-1 clouds have the victim "none"."""

    method: str
    label: str
    victim: str = NONE

    @classmethod
    def of(cls, entry: SetEntry) -> "Made":
        return cls(entry.attack, entry.label or "", entry.victim)


def generative_columns(clouds: pd.DataFrame) -> pd.DataFrame:
    return clouds[list(_COLUMNS)].rename(columns=_COLUMNS)


def keeps_class(rows: pd.DataFrame) -> pd.Series:
    """Runs of 0.5.0 and before had no test of realism, and keep the figures that they gave."""
    return rows["auxiliary_agrees"] & rows["realistic"].astype("boolean").fillna(True)


def _noise_success(rows: pd.DataFrame) -> pd.Series:
    parts = rows[["noise_fooled", "noise_auxiliary_agrees", "noise_realistic"]].astype("boolean")
    return parts.all(axis=1).astype("boolean").mask(parts.isna().any(axis=1))


@dataclass(eq=False, repr=False)
class Generation:
    manifest: Manifest
    # One row for each cloud of each set and evaluator.
    clouds: pd.DataFrame
    # One row for each set that was not made from the reference clouds.
    quality: pd.DataFrame
    sets: Sets
    folder: Path

    @property
    def settings(self) -> dict[str, object]:
        """What `run.json` holds."""
        return self.manifest.model_dump(mode="json")

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A success fools the classifier with a cloud that passes for its class."""
        keys = [*Made._fields, "evaluated_on", "defense"]
        return pd.DataFrame(
            dict(zip(keys, values, strict=True))
            | {"clouds": len(rows)}
            | rate("success", rows["fooled"] & keeps_class(rows))
            | rate("fooled", rows["fooled"])
            | rate("auxiliary_agrees", rows["auxiliary_agrees"])
            | rate("realistic", rows["realistic"])
            | rate("agrees", rows["agrees"])
            | rate("noise_success", _noise_success(rows))
            | rate("noise_fooled", rows["noise_fooled"])
            | rate("shuffled_fooled", rows["shuffled_fooled"])
            | {"mean_l2": rows["l2"].mean(skipna=False)}
            for values, rows in self.clouds.groupby(keys, sort=False)
        )
