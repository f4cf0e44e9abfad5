"""A run folder's tables of corruptions."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..files import atomic, reading
from ..pipeline.corrupting import severity_of
from ..pipeline.corruption_rates import SET_KEYS
from ..pipeline.manifest import Manifest
from ..pipeline.results import Results
from .sheets import read_csv

_PER_CLOUD = "corruptions_per_cloud"
_FAILURES = "corruptions_pictured.npz"
_TYPES = dict.fromkeys(["seed", "severity", "cloud"], "int64") | dict.fromkeys(
    ["clean_correct", "correct"], "boolean"
)


def corruption_sheets(results: Results) -> dict[str, pd.DataFrame]:
    """By the stem of each file."""
    return {
        "corruptions": results.corruptions,
        "corruption_scores": results.corruption_scores,
        _PER_CLOUD: results.corrupted,
    }


def write_failures(results: Results, folder: Path) -> None:
    if results.corrupted_failures:
        with atomic(folder / _FAILURES) as scratch, scratch.open("wb") as output:
            arrays: dict[str, Any] = dict(results.corrupted_failures)
            np.savez(output, **arrays)


def read_failures(folder: Path) -> dict[str, np.ndarray]:
    if not (path := folder / _FAILURES).exists():
        return {}
    with reading(path), np.load(path) as arrays:
        return dict(arrays)


def read_corrupted(folder: Path, manifest: Manifest) -> tuple[pd.DataFrame, bool]:
    """One row a corrupted cloud and model, and whether all that the run lists are there."""
    path = folder / f"{_PER_CLOUD}.csv"
    wanted = {
        (*evaluator, entry.seed, entry.attack, severity_of(entry)): entry.clouds
        for entry in manifest.corruption_sets
        for evaluator in entry.evaluators
    }
    if not (wanted and path.exists()):
        return pd.DataFrame(), not wanted
    rows = read_csv(path, _TYPES | dict.fromkeys(["clean_iou", "iou"], "float64"))
    counts = rows.groupby(SET_KEYS).size().to_dict()
    if not counts or any(wanted.get(key) != count for key, count in counts.items()):
        raise InputError(f"{path} has lost rows; repeat the command that wrote it")
    return rows, len(counts) == len(wanted)
