"""What identifies the parts of a study, so that stored clouds serve only what produced them."""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..data import Dataset
from ..models.weights import weights_digest
from .fingerprints import fingerprint
from .manifest import DataRecord, PartRecord

# The folders whose code has no say in any cloud or verdict.
_PRESENTATION = ("cli", "reporting")


def digest(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=lambda record: record.model_dump())
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@cache
def _source_digest() -> str:
    root = Path(__file__).parent.parent
    files = [f for f in root.rglob("*.py") if f.relative_to(root).parts[0] not in _PRESENTATION]
    return digest(sorted(file.read_text("utf-8") for file in files))


def versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("pointprobe", "torch", "numba", "numpy")}
    return packages | {"pointprobe source": _source_digest()}


def data_record(data: Dataset) -> DataRecord:
    targets, frame = None if data.targets is None else data.targets.tolist(), data.frame
    goals: list[Any] = [targets, data.class_names]
    if data.point_labels is not None:
        goals += [data.point_class_names, data.goal]
    placement = frame and [frame.up, frame.centres.tolist(), frame.scales.tolist(), data.unit]
    return DataRecord(
        name=data.name,
        synthetic=data.synthetic,
        clouds=len(data),
        sha256=data.digest(),
        goals_sha256=digest(*goals),
        origin_sha256=digest(data.ids, placement),
    )


def content_of(data: DataRecord) -> dict[str, Any]:
    """All but its name."""
    return data.model_dump(exclude={"name"})


# What running a part made of its state, such as a longer log, and the state that it began in.
_earlier_states: dict[str, str] = {}


def part_record(
    part: Any, files: Mapping[str, str], exercise: Callable[[], object] | None = None, **known: Any
) -> PartRecord:
    """``files`` are those that it read, by path; ``exercise`` calls it on a cloud."""
    state = fingerprint(part, exercise)
    return PartRecord(
        weights_sha256=weights_digest(part),
        files=sorted((Path(path).name, found) for path, found in files.items()),
        state_sha256=_earlier_states.get(state.sha256, state.sha256),
        is_built_in=not state.has_users_code,
        **known,
    )


def note_use(before: PartRecord, after: PartRecord) -> None:
    """Let the same process resume with a part whose own logs a run has lengthened."""
    assert before.state_sha256 and after.state_sha256
    if before.weights_sha256 == after.weights_sha256 and before != after:
        _earlier_states[after.state_sha256] = before.state_sha256


def change_in(old: PartRecord, new: PartRecord) -> str | None:
    """What differs, in a few words."""
    if old.arguments != new.arguments:
        return "its arguments"
    if old.interface != new.interface:
        names = [
            key
            for key, value in (new.interface or {}).items()
            if (old.interface or {}).get(key) != value
        ]
        return f"its {names[0].replace('_', ' ')}" if names else "its interface"
    if old.weights_sha256 != new.weights_sha256:
        return "weights"
    if files := set(old.files) ^ set(new.files):
        return min(files)[0]
    return "its code or settings" if old.state_sha256 != new.state_sha256 else None
