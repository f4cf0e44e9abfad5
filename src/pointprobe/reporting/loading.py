"""Reading a run folder back, whichever release wrote it."""

from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data import load_data
from ..errors import InputError
from ..pipeline.manifest import NONE, Manifest, SetEntry
from ..pipeline.migrations import as_plus, read_manifest
from ..pipeline.outcomes import FLAGS
from ..pipeline.rates import DISTANCES, ROW_KEYS
from ..pipeline.results import Sets
from ..studies.generative.results import JUDGED, Made
from .corruption_files import read_corrupted, read_failures
from .generation import QUALITIES, GenerationReport
from .report import Report
from .segmentation import read_predictions
from .sheets import read_csv

_UNFINISHED = "Part of this run has no results; repeat the command that began it."
_GENERATIVE_FLAGS = ["fooled", "agrees", "noise_fooled", "shuffled_fooled", *JUDGED]
_NUMBERS = dict.fromkeys([*DISTANCES, "steps", "metres"], "float64") | {
    "seed": "int64",
    "cloud": "int64",
}


def load_run(folder: str | PathLike[str]) -> Any:
    """The report in a run folder of any version.

    Args:
        folder: What ``evaluate``, ``run_study``, ``score`` or ``generate`` wrote.

    Returns:
        A ``Report``, or for generated clouds what ``generate`` returns.

    Example:
        >>> import pointprobe as pp
        >>> data = pp.load_data("shapes", limit=2)
        >>> _ = pp.evaluate("pointnet", data, attacks=["fgsm"], out="run")
        >>> pp.load_run("run").summary["clouds"].tolist()
        [2]
    """
    folder = Path(folder)
    manifest, path = read_manifest(folder), folder / "per_cloud.csv"
    corrupted, has_all_corrupted = read_corrupted(folder, manifest)
    if not has_all_corrupted:
        manifest.add_fault(_UNFINISHED)
    if len(corrupted) and not manifest.adversarial_sets:
        return Report(manifest, pd.DataFrame(), Sets({}), folder, corrupted, read_failures(folder))
    if not path.exists():
        raise InputError(f"{folder} has not finished; repeat the command that began it")
    if manifest.kind == "generation":
        return _generation(manifest, folder)
    types = dict.fromkeys(FLAGS, "boolean") | dict.fromkeys(manifest.measures, "float64") | _NUMBERS
    if manifest.segmentation:
        starts = ("", "clean_", "noise_", "shuffled_")
        numbers = {start + name: "float64" for start in starts for name in ("iou", "left")}
        clouds = read_csv(path, types | numbers)
    else:
        clouds = _migrated(read_csv(path, types), manifest)
    counts = clouds.groupby(ROW_KEYS).size().to_dict()
    wanted = {
        entry: [
            (
                entry.victim,
                entry.attack,
                entry.budget,
                evaluator.defense,
                entry.attacker_for(evaluator),
                evaluator.model,
                entry.seed,
            )
            for evaluator in entry.evaluators or [entry.opponent]
        ]
        for entry in manifest.adversarial_sets
    }
    if set(counts.values()) != {manifest.data.clouds}:
        raise _cut(path)
    # A study that is being extended lists sets that have no results yet.
    if has_all_corrupted and any(row not in counts for rows in wanted.values() for row in rows):
        manifest.add_fault(_UNFINISHED)
    return Report(
        manifest,
        clouds,
        Sets(_readers([e for e in wanted if wanted[e][0] in counts], folder)),
        folder,
        corrupted,
        read_failures(folder),
        read_predictions(folder, manifest),
    )


def _cut(path: Path) -> InputError:
    return InputError(f"{path} has lost rows; repeat the command that wrote it")


def _readers(entries: list[SetEntry], folder: Path) -> dict[SetEntry, Any]:
    files = {entry: folder / entry.file for entry in entries if entry.file}
    return {
        e: partial(load_data, file, normalise=False) for e, file in files.items() if file.exists()
    }


def _unknown(clouds: pd.DataFrame) -> Any:
    return pd.array([None] * len(clouds), dtype="boolean")


def _migrated(clouds: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """With the columns that earlier formats lack."""
    later = {
        "victim": manifest.victims[0],
        "seed": manifest.seeds[0],
        "rebuilt_prediction": None,
        "changed_points": np.nan,
        "noise_correct": _unknown(clouds),
        "shuffled_success": _unknown(clouds),
        "noise_matched": clouds["budget"] != NONE,
        "masked": _unknown(clouds),
        "metres": np.nan,
    }
    clouds = clouds.assign(**{name: values for name, values in later.items() if name not in clouds})
    if "cloud" not in clouds:  # Only a run with targets holds a cloud several times.
        is_targeted = clouds["target"].notna().any()
        clouds["cloud"] = (
            clouds["id"].factorize()[0] if is_targeted else clouds.groupby(ROW_KEYS).cumcount()
        )
    return clouds


def _generation(manifest: Manifest, folder: Path) -> GenerationReport:
    clouds = read_csv(
        folder / "per_cloud.csv", dict.fromkeys(_GENERATIVE_FLAGS, "boolean") | _NUMBERS
    )
    later = {name: _unknown(clouds) for name in _GENERATIVE_FLAGS} | {"l2": np.nan}
    is_released = "realistic" not in clouds
    clouds = clouds.assign(**{name: values for name, values in later.items() if name not in clouds})
    if is_released:
        clouds["method"] = clouds["method"].map(as_plus)
    counts = clouds.groupby(list(Made._fields)).size()
    for entry in manifest.sets:
        if Made.of(entry) not in counts:
            raise InputError(f"{folder} has not finished; repeat the command that began it")
        if entry.clouds and counts[Made.of(entry)] != entry.clouds * len(entry.evaluators):
            raise _cut(folder / "per_cloud.csv")
    quality = read_csv(
        folder / "quality.csv", dict.fromkeys(QUALITIES, "float64") | {"clouds": "int64"}
    )
    if is_released:
        quality["method"] = quality["method"].map(as_plus)
    return GenerationReport(
        manifest, clouds, quality, Sets(_readers(manifest.sets, folder), Made.of), folder
    )
