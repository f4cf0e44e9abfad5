"""Where finished jobs are kept: in memory, or in a run folder that one process at a time holds."""

import json
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from ..errors import InputError
from ..files import atomic, check_writable
from .identity import digest
from .jobs import Record
from .manifest import check_extends, name_sets, read_manifest

_LOCK = ".lock"


class Store:
    """Records by name. A name is a digest of all that the record depends on."""

    def __init__(self, folder: Path | None, reuse: Sequence[Path] = ()) -> None:
        self.folder = folder
        self._places: dict[str, Record | Path] = {}
        for source in (*reuse, *([folder] if folder else [])):
            for file in sorted(source.glob("jobs/*.npz")):
                with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
                    if archive.testzip() is None:  # A damaged job is done again.
                        self._places |= {name.split("/")[0]: file for name in archive.namelist()}

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> Record:
        place = self._places[name]
        if not isinstance(place, Path):
            return place
        if self.folder and not (own := self.folder / "jobs" / place.name).exists():
            with atomic(own) as scratch:  # A run keeps what it reuses, so that it stands alone.
                shutil.copyfile(place, scratch)
        with np.load(place) as arrays:
            return {key.split("/")[1]: arrays[key] for key in arrays if key.startswith(name)}

    def joined(self, names: Sequence[str]) -> Record:
        """The records end to end, without any field that some of them lack."""
        columns = defaultdict(list)
        for name in names:
            for column, values in self[name].items():
                columns[column].append(values)
        return {
            k: np.concatenate(parts) for k, parts in columns.items() if len(parts) == len(names)
        }

    def add(self, records: dict[str, Record]) -> None:
        if self.folder is None:
            self._places |= records
            return
        file = self.folder / "jobs" / f"{digest(sorted(records))}.npz"
        arrays: dict[str, Any] = {
            f"{name}/{column}": values
            for name, record in records.items()
            for column, values in record.items()
        }
        with atomic(file) as scratch, scratch.open("wb") as output:
            np.savez(output, **arrays)
        self._places |= dict.fromkeys(records, file)


def is_vacant(folder: Path) -> bool:
    """Missing, or empty but for what an interrupted start leaves."""
    entries = folder.iterdir() if folder.is_dir() else [folder] * folder.exists()
    return all(entry.name == _LOCK or entry.suffix == ".partial" for entry in entries)


def check_folder(folder: Path) -> None:
    """Before anything is loaded: ``folder`` must be new, empty, or a run."""
    if not ((folder / "run.json").is_file() or is_vacant(folder)):
        raise InputError(f"{folder} already exists, and is not a run; choose another name")
    check_writable(folder)


def earlier_run(folder: Path | None, manifest: dict[str, Any]) -> dict[str, Any] | None:
    """The manifest in ``folder``, if there is one. The new one must ask for all that it does."""
    if folder is None or not (folder / "run.json").exists():
        return None
    earlier = read_manifest(folder)
    check_extends(manifest, earlier, folder)
    return earlier


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, however it does."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / _LOCK, blocking=False).acquire()
    except Timeout:
        raise InputError(f"another process is writing {folder}") from None
    with held:
        yield


@contextmanager
def opened(folder: Path | None, manifest: dict[str, Any], reuse: Sequence[Path]) -> Iterator[Store]:
    """Take the folder for this study, and give each of the manifest's sets its file name."""
    if folder is None:
        name_sets(manifest, None)
        yield Store(None, reuse)
        return
    earlier_run(folder, manifest)  # So that another study's folder does not even get a lock.
    with locked(folder):
        check_folder(folder)
        name_sets(manifest, earlier_run(folder, manifest))
        for scratch in folder.rglob(".*.partial"):
            scratch.unlink()
        write_manifest(folder, manifest)
        yield Store(folder, reuse)


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    with atomic(folder / "run.json") as scratch:
        scratch.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
