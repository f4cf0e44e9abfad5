"""What identifies the parts of a study, so that results are reused only for the same ones."""

import hashlib
import inspect
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..attacks import AdvPC, Attack, GradientAttack
from ..data import Dataset
from ..defenses import Defense
from ..models.adapter import Adapter
from ..models.weights import weights_digest

_PACKAGE = Path(__file__).parent.parent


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
        "code_sha256": _code_digest(adapter.model),
        "interface": adapter.interface.model_dump(exclude={"class_names"}),
    }


def attack_record(attack: Attack) -> dict[str, Any]:
    """Without the settings that are the loop's defaults, so that a new one changes no record."""
    neutral = GradientAttack().settings() if isinstance(attack, GradientAttack) else {}
    settings = {k: v for k, v in attack.settings().items() if k not in neutral or neutral[k] != v}
    record = {"settings_sha256": digest(settings), "code_sha256": _code_digest(attack)}
    if isinstance(attack, AdvPC) and attack.gamma:
        record["weights_sha256"] = weights_digest(attack.load_autoencoder())
    return record


def defense_record(defense: Defense) -> dict[str, Any]:
    parts = [getattr(stage, "function", stage) for stage in defense.modules()]
    return {
        "settings_sha256": digest([_plain_attributes(part) for part in parts]),
        "weights_sha256": weights_digest(defense),
        "code_sha256": digest(list(map(_code_digest, parts))),
    }


def _plain_attributes(part: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in getattr(part, "__dict__", {}).items()
        if isinstance(value, str | int | float) and name != "training" and name[0] != "_"
    }


def _code_digest(part: Any) -> str | None:
    """Of the user's class or function. Ours, and PyTorch's, are known by their versions."""
    code = part if inspect.isroutine(part) else type(part)
    try:
        if _PACKAGE in Path(inspect.getfile(code)).parents or code.__module__.startswith("torch."):
            return None
        return digest(inspect.getsource(code))
    except (OSError, TypeError):  # Compiled, or typed at a prompt.
        return None
