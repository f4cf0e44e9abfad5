"""What identifies the parts of a study, so that results are reused only for the same ones."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..attacks import AdvPC, Attack, GradientAttack
from ..data import Dataset
from ..defenses import Defense
from ..models.adapter import Adapter
from ..models.weights import weights_digest
from .fingerprints import code_digest


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("pointprobe", "torch", "numba", "numpy")}


def data_record(data: Dataset) -> dict[str, Any]:
    targets = None if data.targets is None else data.targets.tolist()
    return {
        "name": data.name,
        "synthetic": data.synthetic,
        "clouds": len(data),
        "sha256": data.digest(),
        "goals_sha256": digest(targets, data.class_names),
    }


def model_record(name: str, adapter: Adapter) -> dict[str, Any]:
    return {
        "name": name,
        "weights_sha256": weights_digest(adapter.model),
        "code_sha256": code_digest(adapter.model),
        "interface": adapter.interface.model_dump(exclude={"class_names"}),
    }


def attack_record(attack: Attack) -> dict[str, Any]:
    """Without the settings that are the loop's defaults, so that a new one changes no record."""
    neutral = GradientAttack().settings() if isinstance(attack, GradientAttack) else {}
    settings = {k: v for k, v in attack.settings().items() if k not in neutral or neutral[k] != v}
    record = {"settings_sha256": digest(settings), "code_sha256": code_digest(attack)}
    if isinstance(attack, AdvPC) and attack.gamma:
        record["weights_sha256"] = weights_digest(attack.load_autoencoder())
    for setting, given in attack:  # Such as a surrogate.
        for place, value in enumerate(given if isinstance(given, tuple) else [given]):
            name = f"{setting}{place or ''}_sha256"
            if callable(value):
                record[name] = digest(weights_digest(value), code_digest(value))
            elif isinstance(value, str | Path) and Path(value).suffix and Path(value).is_file():
                record[name] = hashlib.sha256(Path(value).read_bytes()).hexdigest()
    return record


def defense_record(defense: Defense) -> dict[str, Any]:
    parts = [getattr(stage, "function", stage) for stage in defense.modules()]
    return {
        "settings_sha256": digest([_plain_attributes(part) for part in parts]),
        "weights_sha256": weights_digest(defense),
        "code_sha256": digest(list(map(code_digest, parts))),
    }


def _is_plain(value: Any) -> bool:
    is_sequence = isinstance(value, tuple | list)
    return all(map(_is_plain, value)) if is_sequence else isinstance(value, str | int | float)


def _plain_attributes(part: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in getattr(part, "__dict__", {}).items()
        if _is_plain(value) and name != "training" and name[0] != "_"
    }
