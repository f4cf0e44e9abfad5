"""`run.json`: what a run is, whether a study may go on in its folder, and its earlier format."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ..data.saving import file_name
from ..errors import InputError
from ..files import reading
from .grid import SetKey

FORMAT_VERSION = 2
# Two models are the same if no probability of the probe differs by more; machines round apart.
_SAME_PROBABILITY = 0.02


def key_of(entry: dict[str, Any]) -> SetKey:
    return SetKey(*(entry[field] for field in SetKey._fields))


def read_manifest(folder: Path) -> dict[str, Any]:
    """In the current format, whichever it was written in."""
    path = folder / "run.json"
    if not path.is_file():
        raise InputError(f"{folder} is not a run: it has no run.json")
    with reading(path):
        manifest = json.loads(path.read_text("utf-8"))
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError("its format needs a newer pointprobe")
        if manifest["format_version"] == 1:
            manifest = _from_version_1(manifest, folder)
        if any(Path(entry["file"]).parent != Path("clouds") for entry in manifest["sets"]):
            raise InputError("it names a set outside its clouds folder")
    return manifest


def _from_version_1(old: dict[str, Any], folder: Path) -> dict[str, Any]:
    victim, seed, sets = old.pop("victim"), old.pop("seed"), []
    for file in old["sets"]:
        if (folder / file).exists():
            with np.load(folder / file) as arrays:
                provenance = json.loads(arrays["provenance"].item()) | {"victim": victim["name"]}
            sets.append(key_of(provenance)._asdict() | {"file": file})
    return old | {
        "format_version": FORMAT_VERSION,
        "resumable": False,
        "scored": not old["sets"],
        "victims": [victim["name"]],
        "seeds": [seed],
        "models": {model["name"]: model for model in (victim, *old.pop("transfer", []))},
        "sets": sets,
    }


def check_extends(new: dict[str, Any], old: dict[str, Any], folder: Path) -> None:
    if difference := _difference(json.loads(json.dumps(new)), old):
        raise InputError(f"{folder} holds a different study: {difference}; choose another folder")


def _difference(new: dict[str, Any], old: dict[str, Any]) -> str | None:
    if not old["resumable"]:
        return "it cannot be added to"
    if any(new["data"][key] != old["data"][key] for key in ("sha256", "goals_sha256")):
        return "its clouds, labels or targets are others"
    for kind in ("models", "attacks", "defenses"):
        for name, record in old[kind].items():
            if name not in new[kind]:
                return f"it also has {name}"
            if changed := [
                key for key, value in record.items() if new[kind][name].get(key) != value
            ]:
                return f"{name} has changed ({changed[0].removesuffix('_sha256')})"
    for name, probe in old["probes"].items():
        if np.shape(probe) != np.shape(new["probes"][name]) or not np.allclose(
            probe, new["probes"][name], rtol=0, atol=_SAME_PROBABILITY
        ):
            return f"{name} has changed (its outputs)"
    judges = {key_of(entry): entry["judges"] for entry in new["sets"]}
    for entry in old["sets"]:
        key = key_of(entry)
        if key not in judges or any(judge not in judges[key] for judge in entry["judges"]):
            where = f"{key.attack} on {key.victim} at {key.budget}, seed {key.seed}"
            return f"it has more results for {where}"
    return None


def name_sets(manifest: dict[str, Any], earlier: dict[str, Any] | None) -> None:
    """A set keeps the file name that it has; a new one gets the next number."""
    files = {key_of(entry): entry["file"] for entry in (earlier["sets"] if earlier else [])}
    for entry in manifest["sets"]:
        key = key_of(entry)
        parts = [key.victim] * (len(manifest["victims"]) > 1) + [key.attack, key.budget]
        parts += [key.through] * (key.through != "none")
        parts += [f"seed={key.seed}"] * (len(manifest["seeds"]) > 1)
        name = f"clouds/{len(files) + 1:02}_{file_name('_'.join(parts))}.npz"
        entry["file"] = files.setdefault(key, name)
