"""From one row a corrupted cloud to accuracies and the benchmarks' scores."""

from typing import Any

import numpy as np
import pandas as pd

from ..corruptions.registry import BENCHMARKS, SEVERITIES, benchmark_of
from .corrupting import SEVERITY
from .manifest import NONE
from .mious import metric_of, mious
from .rates import rate

MODEL_KEYS = ["model", "defense", "seed"]
SET_KEYS = [*MODEL_KEYS, "corruption", "severity"]
_VERDICTS = ["cloud", "id", "label", "clean_prediction", "prediction", "clean_correct", "correct"]
_OF_POINTS = ["cloud", "id", "label", "clean_iou", "iou", "clean_overlaps", "overlaps"]

# DGCNN's accuracy on ModelNet-C, clean and over each corruption's severities (Ren et al. 2022).
_DGCNN_CLEAN = 0.926
_DGCNN = {
    "scale": 0.906,
    "jitter": 0.684,
    "rotate": 0.785,
    "drop-global": 0.752,
    "drop-local": 0.793,
    "add-global": 0.705,
    "add-local": 0.725,
}


def corrupted_rows(outcomes: pd.DataFrame) -> pd.DataFrame:
    """The scorer's rows for corrupted sets, with only the columns that apply to them."""
    if outcomes.empty:
        return outcomes
    rows = outcomes.rename(columns={"evaluated_on": "model", "attack": "corruption"})
    rows["severity"] = rows["budget"].str.removeprefix(SEVERITY).astype("int64")
    return rows[SET_KEYS + (_OF_POINTS if "overlaps" in rows else _VERDICTS)]


def accuracies(rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each model, defence, seed, corruption and severity."""
    if rows.empty:
        return pd.DataFrame()
    return pd.DataFrame(
        {
            **dict(zip(SET_KEYS, keys, strict=True)),
            "benchmark": benchmark_of(keys[3]) or NONE,
            "clouds": len(group),
            **_figures(group),
        }
        for keys, group in rows.groupby(SET_KEYS, sort=False)
    )


def _figures(rows: pd.DataFrame) -> dict[str, Any]:
    if "overlaps" in rows:
        return mious(rows, "clean_") | mious(rows)
    return rate("clean_accuracy", rows["clean_correct"]) | rate("accuracy", rows["correct"])


def corruption_error(corruption: str, accuracy: pd.Series) -> float:
    """CE: the error over the published DGCNN's. It needs the ``accuracy`` at every severity."""
    if corruption not in _DGCNN or len(accuracy) < len(SEVERITIES):
        return np.nan
    return (1 - accuracy.mean()) / (1 - _DGCNN[corruption])


def scores(sets: pd.DataFrame, *, has_labels: bool) -> pd.DataFrame:
    """One row for each model, defence, seed and benchmark of ``accuracies``.

    ``mce`` and ``relative_mce`` need the whole of ModelNet-C, and true labels.
    """
    if sets.empty:
        return pd.DataFrame()
    keys, table = [*MODEL_KEYS, "benchmark"], []
    metric = metric_of(sets)
    for values, group in sets.groupby(keys, sort=False):
        row: dict[str, Any] = dict(zip(keys, values, strict=True))
        benchmark, clean = BENCHMARKS.get(row["benchmark"]), group[f"clean_{metric}"].iloc[0]
        whole = len(benchmark.corruptions) * len(SEVERITIES) if benchmark else None
        row |= {
            "sets": len(group),
            "is_whole": len(group) == whole,
            "clouds": group["clouds"].iloc[0],
            f"clean_{metric}": clean,
            "mean_error": 1 - group[metric].mean(),
            "mce": np.nan,
            "relative_mce": np.nan,
        }
        if (
            row["benchmark"] == "modelnet-c"
            and row["is_whole"]
            and has_labels
            and metric == "accuracy"
        ):
            own = list(group.groupby("corruption")["accuracy"])
            row["mce"] = np.mean([corruption_error(name, found) for name, found in own])
            falls = [(clean - found.mean()) / (_DGCNN_CLEAN - _DGCNN[name]) for name, found in own]
            row["relative_mce"] = np.mean(falls)
        table.append(row)
    return pd.DataFrame(table)
