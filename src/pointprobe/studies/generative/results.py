"""The results of a generative run, and its folder."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ...data import Dataset, load_data, save_set
from ...data.saving import file_name
from ...errors import InputError
from ...files import atomic, check_writable, reading
from ..evaluation import Sets
from ..rates import rate
from ..store import is_vacant, locked

FORMAT_VERSION = 1
MANIFEST = "generation.json"
REAL, FIRST_STAGE, SECOND_STAGE = "real", "stage 1", "advgcgan"
# In the name of a method, before the defence that it was trained behind.
THROUGH = " through "


class Made(NamedTuple):
    """A set of clouds. Real and stage-1 clouds have the victim "none"."""

    method: str
    label: str
    victim: str = "none"

    @property
    def through(self) -> str:
        return self.method.partition(THROUGH)[2] or "none"


@dataclass(eq=False, repr=False)
class Generation:
    settings: dict[str, Any]
    # One row for each cloud of each set and judge.
    clouds: pd.DataFrame
    # One row for each set that was not made from the reference clouds.
    quality: pd.DataFrame
    sets: Mapping[Any, Dataset]
    folder: Path

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A success fools the classifier while the auxiliary one gives the intended class."""
        keys = [*Made._fields, "evaluated_on", "defense"]
        return pd.DataFrame(
            dict(zip(keys, values, strict=True))
            | {"clouds": len(rows)}
            | rate("success", rows["fooled"] & rows["auxiliary_agrees"])
            | rate("fooled", rows["fooled"])
            | rate("auxiliary_agrees", rows["auxiliary_agrees"])
            | rate("agrees", rows["agrees"])
            for values, rows in self.clouds.groupby(keys, sort=False)
        )


def is_generation(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def check_generation_folder(folder: Path) -> None:
    if not (is_generation(folder) or is_vacant(folder)):
        raise InputError(f"{folder} already exists, and holds something else; choose another name")
    check_writable(folder)


def _read(folder: Path) -> dict[str, Any]:
    with reading(folder / MANIFEST):
        manifest = json.loads((folder / MANIFEST).read_text("utf-8"))
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError("its format needs a newer pointprobe")
    return manifest


class Folder:
    """Keeps each set, and what was found about it, as soon as it is there."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path, self.manifest = path, manifest
        self.keys = [Made(*entry) for entry in manifest["sets"]]

    def file(self, kind: str, key: Made, suffix: str) -> Path:
        name = file_name("_".join(part for part in key if part != "none"))
        return self.path / kind / f"{self.keys.index(key) + 1:02}_{name}{suffix}"

    def clouds(self, key: Made, make: Callable[[], Dataset] | None = None) -> Dataset:
        if not (path := self.file("clouds", key, ".npz")).exists() and make:
            save_set(make(), path, original=False)
        return load_data(path, normalise=False)

    def findings(self, key: Made, find: Callable[[], Any] | None = None) -> Any:
        if not (path := self.file("jobs", key, ".json")).exists():
            if find is None:
                raise InputError(f"{self.path} has not finished; repeat the command that began it")
            with atomic(path) as scratch:
                scratch.write_text(json.dumps(find()), encoding="utf-8")
        with reading(path):
            return json.loads(path.read_text("utf-8"))

    def results(self) -> Generation:
        found = {key: self.findings(key) for key in self.keys}
        clouds = pd.concat(
            [pd.DataFrame(key._asdict() | row) for key in found for row in found[key]["verdicts"]],
            ignore_index=True,
        )
        quality = pd.DataFrame(k._asdict() | v["quality"] for k, v in found.items() if v["quality"])
        sets = Sets({key: partial(self.clouds, key) for key in self.keys})
        return Generation(self.manifest, clouds, quality, sets, self.path)


@contextmanager
def opened(path: Path, manifest: dict[str, Any]) -> Iterator[Folder]:
    """Take a folder that is new, or that the same run began."""
    manifest = json.loads(json.dumps(manifest | {"format_version": FORMAT_VERSION}))
    with locked(path):
        check_generation_folder(path)
        if is_generation(path):
            earlier = _read(path)["identity"]
            if changed := [k for k, v in manifest["identity"].items() if earlier.get(k) != v]:
                raise InputError(f"{path} holds a run with other {changed[0]}; choose another name")
        with atomic(path / MANIFEST) as scratch:
            scratch.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        yield Folder(path, manifest)


def read_generation(path: Path) -> Generation:
    return Folder(path, _read(path)).results()
