"""Reading a run's manifest, whichever release wrote it."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from ..data.saving import file_name
from ..errors import InputError
from ..files import reading
from .manifest import FORMAT_VERSION, NONE, SEGMENTATION_FORMAT_VERSION, Manifest, SetKey

MANIFEST, _GENERATION_1 = "run.json", "generation.json"


def manifest_file(folder: Path) -> Path | None:
    files = folder / MANIFEST, folder / _GENERATION_1
    return next((file for file in files if file.is_file()), None)


def read_manifest(folder: Path) -> Manifest:
    if (path := manifest_file(folder)) is None:
        raise InputError(f"{folder} is not a run: it has no {MANIFEST}")
    with reading(path):
        stored = json.loads(path.read_text("utf-8"))
        version, is_generation_1 = stored["format_version"], path.name == _GENERATION_1
        if version > (1 if is_generation_1 else SEGMENTATION_FORMAT_VERSION):
            raise InputError("its format needs a newer pointprobe")
        if is_generation_1:
            stored = _from_generation_1(stored)
        elif version < 3:  # Format 4 only adds fields, for audits and measures.
            stored = _from_run_2(_from_run_1(stored, folder) if version == 1 else stored)
        if version < FORMAT_VERSION:
            stored |= {"format_version": FORMAT_VERSION, "migrated_from": version}
        manifest = Manifest(**stored)
        _name_first_suite(manifest)
        _name_anchored_generator(manifest)
        if any(entry.file and Path(entry.file).parent != Path("clouds") for entry in manifest.sets):
            raise InputError("it names a set outside its clouds folder")
    return manifest


def _name_first_suite(manifest: Manifest) -> None:
    """Up to 0.4.0, the standard suite recorded no version."""
    for entry in manifest.sets:
        if entry.is_suite:
            manifest.settings.setdefault(entry.attack, {}).setdefault("version", 1)


def as_plus(method: str) -> str:
    """Today's name for a method of a generative run of 0.5.0 or before."""
    return re.sub(r"^advgcgan(?=$|[, ])", "advgcgan-plus", method)


def _name_anchored_generator(manifest: Manifest) -> None:
    """Up to 0.5.0, "advgcgan" had the anchor that the paper's second stage lacks."""
    if any(as_plus(name) != name and "aim" in own for name, own in manifest.settings.items()):
        manifest.settings = {as_plus(name): own for name, own in manifest.settings.items()}
        manifest.sets = [e.model_copy(update={"attack": as_plus(e.attack)}) for e in manifest.sets]
        manifest.resumable = False
        manifest.notes.append("This run had no test of realism, so a success may be no shape.")


def _from_run_1(old: dict[str, Any], folder: Path) -> dict[str, Any]:
    """To format 2."""
    victim, seed, sets = old.pop("victim"), old.pop("seed"), []
    for file in old["sets"]:
        if (folder / file).exists():
            with np.load(folder / file) as arrays:
                provenance = json.loads(arrays["provenance"].item()) | {"victim": victim["name"]}
            sets.append({field: provenance[field] for field in SetKey._fields} | {"file": file})
    return old | {
        "resumable": False,
        "scored": not old["sets"],
        "victims": [victim["name"]],
        "seeds": [seed],
        "models": {model["name"]: model for model in (victim, *old.pop("transfer", []))},
        "sets": sets,
    }


def _from_run_2(old: dict[str, Any]) -> dict[str, Any]:
    oblivious = {entry["attack"] for entry in old["sets"] if entry["through"] == NONE}
    for entry in old["sets"]:
        entry |= {"clouds": old["data"]["clouds"], "is_suite": entry["attack"] == "standard"}
        entry["evaluators"] = entry.pop("judges", ())
        if entry["through"] != NONE:
            plain = entry["attack"].replace(",keep=strongest", "")
            entry["form_of"] = plain if plain in oblivious else entry["attack"]
    users = [own for own in old.get("settings", {}).values() if own.get("gamma")]
    autoencoder = next((own["autoencoder"] for own in users if "autoencoder" in own), None)
    return old | {"kind": "score" if old["scored"] else "attack", "autoencoder": autoencoder}


def _from_generation_1(old: dict[str, Any]) -> dict[str, Any]:
    identity = old["identity"]
    plan, sets = identity["settings"], []
    for number, (method, label, victim) in enumerate(old["sets"], 1):
        name = file_name("_".join(part for part in (method, label, victim) if part != NONE))
        source = "attack" if method in plan["baselines"] else "generator"
        sets.append(
            {
                "attack": method,
                "label": label,
                "victim": victim,
                "through": method.partition(" through ")[2] or NONE,
                "seed": plan["seed"],
                "source": "given" if victim == NONE else source,
                "file": f"clouds/{number:02}_{name}.npz",
            }
        )
    return {key: old[key] for key in ("versions", "notes", "doubts")} | {
        "kind": "generation",
        "resumable": False,
        "title": plan["title"],
        "data": identity["data"],
        "victims": plan["victims"],
        "seeds": [plan["seed"]],
        "models": {model["name"]: model for model in identity["models"]},
        "settings": identity["recipes"],
        "witnesses": plan["transfer"],
        "target": plan["target"],
        "sets": sets,
    }
