"""Run folders: which may be written, and whether a study may go on in one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..data.saving import file_name
from ..errors import InputError
from ..files import atomic, check_writable, exclusive
from .identity import change_in, content_of
from .manifest import NONE, Manifest, SetEntry
from .migrations import MANIFEST, manifest_file, read_manifest

_LOCK = ".lock"
# Two models are the same if no probability of the probe differs by more; machines round apart.
_SAME_PROBABILITY = 0.02


class DifferentStudy(InputError):
    """The folder holds results that something else produced."""

    def __init__(self, folder: Path | None, difference: str) -> None:
        super().__init__(f"{folder} holds a different study: {difference}; choose another folder")


def check_folder(folder: Path) -> None:
    """Before anything is loaded: ``folder`` must be new, empty, or a run."""
    if folder.exists() and not (folder.is_dir() and (manifest_file(folder) or _is_vacant(folder))):
        raise InputError(f"{folder} already exists, and is not a run; choose another name")
    check_writable(folder)


def _is_vacant(folder: Path) -> bool:
    """Empty but for what an interrupted start leaves."""
    return all(entry.name == _LOCK or entry.suffix == ".partial" for entry in folder.iterdir())


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with exclusive(folder / _LOCK, folder):
        yield


def write_manifest(folder: Path, manifest: Manifest) -> None:
    with atomic(folder / MANIFEST) as scratch:
        scratch.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")


def earlier_manifest(folder: Path | None) -> Manifest | None:
    return read_manifest(folder) if folder and manifest_file(folder) else None


def is_from_another_release(new: Manifest, old: Manifest) -> bool:
    return any(old.versions.get(k) != v for k, v in new.versions.items() if "pointprobe" in k)


def check_extends(new: Manifest, folder: Path | None) -> Manifest | None:
    """The manifest in ``folder``, if there is one. The new one must ask for all that it does."""
    old = earlier_manifest(folder)
    if old and (difference := _difference(new, old)):
        raise DifferentStudy(folder, difference)
    return old


def _difference(new: Manifest, old: Manifest) -> str | None:
    if not old.resumable or old.kind != new.kind:
        return "it cannot be added to"
    if is_from_another_release(new, old):
        return f"another build of pointprobe ({old.versions['pointprobe']}) began it"
    for kind in ("models", "attacks", "defenses"):
        for name, record in getattr(old, kind).items():
            if name not in getattr(new, kind):
                return f"it also has {name}"
            if change := change_in(record, getattr(new, kind)[name]):
                return f"{name} has changed ({change})"
    if content_of(new.data) != content_of(old.data):
        return "its clouds, labels, targets, ids or units are others"
    for name, found in old.inputs.items():
        if new.inputs.get(name) != found:
            return f"it has other {name}"
    return changed_outputs(new, old) or missing_results(new, old)


def changed_outputs(new: Manifest, old: Manifest) -> str | None:
    for name, probe in old.probes.items():
        if not np.allclose(probe, new.probes[name], rtol=0, atol=_SAME_PROBABILITY):
            return f"{name} has changed (its outputs)"
    return None


def missing_results(new: Manifest, old: Manifest) -> str | None:
    if lost := [name for name in old.measures if name not in new.measures]:
        return f"it also has the measure {lost[0]}"
    evaluators = {entry.place: set(entry.evaluators) for entry in new.sets}
    for entry in old.sets:
        if entry.place not in evaluators or not set(entry.evaluators) <= evaluators[entry.place]:
            on = "" if entry.victim == NONE else f" on {entry.victim}"
            where = f"{entry.attack}{on} at {entry.budget}, seed {entry.seed}"
            return f"it has more results for {where}"
    return None


def continuing(manifest: Manifest, earlier: Manifest | None) -> Manifest:
    """With the versions that began the run. A set keeps its file; new ones are numbered on."""
    files = {entry.place: entry.file for entry in (earlier.adversarial_sets if earlier else [])}
    for entry in manifest.adversarial_sets:
        files.setdefault(entry.place, f"clouds/{len(files) + 1:02}_{_stem(entry, manifest)}.npz")
    update: dict[str, object] = {}
    if not manifest.scored:
        update["sets"] = [e.model_copy(update={"file": files.get(e.place)}) for e in manifest.sets]
    if earlier:
        known = [earlier.versions, *earlier.later_versions]
        later = known[1:] if manifest.versions in known else [*known[1:], manifest.versions]
        update |= {"versions": earlier.versions, "later_versions": later}
    return manifest.model_copy(update=update, deep=True)


def _stem(entry: SetEntry, manifest: Manifest) -> str:
    if entry.label is not None:
        parts = [entry.attack, entry.label] + ([] if entry.victim == NONE else [entry.victim])
        return file_name("_".join(parts))
    parts = [entry.attack, entry.budget]
    if len(manifest.victims) > 1:
        parts.insert(0, entry.victim)
    if entry.opponent.is_defended:
        parts.append(entry.through)
    if len(manifest.seeds) > 1:
        parts.append(f"seed={entry.seed}")
    return file_name("_".join(parts))
