"""A segmenter's results as people read them, and its predictions as files."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..files import atomic, reading
from ..pipeline.manifest import NONE, Manifest, SetEntry, SetKey
from ..pipeline.mious import class_ious
from ..pipeline.point_verdicts import Predicted
from ..pipeline.rates import survivors, unions
from ..pipeline.results import Results


def class_table(results: Results) -> pd.DataFrame:
    """Each victim's IoU by category or class: clean, and at worst within each budget."""
    columns: dict[str, dict[str, pd.Series]] = {}
    for keys, rows in unions(results.clouds[results.clouds["defense"] == NONE]):
        if keys["budget"] != NONE and keys["seed"] == results.manifest.seeds[0]:
            found, own = survivors(rows, keys["budget"]), columns.setdefault(keys["victim"], {})
            own |= {"clean": class_ious(found, "clean_"), keys["budget"]: class_ious(found)}
    if not columns:
        return pd.DataFrame()
    tables = {victim: pd.DataFrame(own) for victim, own in columns.items()}
    return pd.concat(tables, names=["victim", "class"]).reset_index()


def _file(folder: Path, entry: SetEntry) -> Path:
    return folder / "predictions" / Path(str(entry.file)).name


def write_predictions(results: Results, folder: Path) -> None:
    for key, found in results.predictions.items():
        path = _file(folder, results.sets.entries[key])
        clean, attacked = zip(*found, strict=True)
        arrays: dict[str, Any] = {"sizes": [len(own) for own in clean]}
        arrays |= {"clean": np.concatenate(clean), "attacked": np.concatenate(attacked)}
        with atomic(path) as scratch, scratch.open("wb") as output:
            np.savez_compressed(output, **arrays)


def read_predictions(folder: Path, manifest: Manifest) -> dict[SetKey, list[Predicted]]:
    found = {}
    for entry in manifest.adversarial_sets if manifest.segmentation else ():
        if (path := _file(folder, entry)).is_file():
            with reading(path), np.load(path) as arrays:
                ends = np.cumsum(arrays["sizes"])[:-1]
                versions = (np.split(arrays[name], ends) for name in Predicted._fields)
                found[entry.key] = list(map(Predicted, *versions))
    return found
