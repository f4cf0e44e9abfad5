"""The benchmarks' own files, which are y up and hold ModelNet40's test clouds in one order."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from ..data import Dataset, load_data, modelnet
from ..data.dataset import check_clouds
from ..data.frames import Frame
from ..data.parsing import parsing
from ..errors import InputError
from ..geometry import Clouds
from .registry import BENCHMARKS, SEVERITIES


class _Layout(NamedTuple):
    clean: str
    # Where the labels are not in each file.
    labels: str | None
    pattern: str
    # What the files call the first severity.
    first: int


_LAYOUTS = {
    "modelnet-c": _Layout("clean.h5", None, "{}_{}.h5", 0),
    "modelnet40-c": _Layout("data_original.npy", "label.npy", "data_{}_{}.npy", 1),
}
# Where they differ from ours by more than a hyphen.
_THEIR_NAMES = {
    "drop-global": "dropout_global",
    "drop-local": "dropout_local",
    "density-decrease": "density",
    "density-increase": "density_inc",
    "free-form": "distortion",
    "rbf": "distortion_rbf",
    "inverse-rbf": "distortion_rbf_inv",
}


@dataclass(frozen=True)
class PublishedSets:
    folder: Path
    layout: _Layout
    # By corruption and severity.
    files: dict[tuple[str, int], Path]

    def clean(self) -> Dataset:
        """The clean clouds, after a check that every file has a version of each."""
        labels = self.folder / self.layout.labels if self.layout.labels else None
        data = load_data(self.folder / self.layout.clean, up="y", labels=labels, normalise=False)
        if data.labels is None:
            raise InputError(f"{self.folder / self.layout.clean} has no labels")
        for file in self.files.values():
            with _opened(file) as (points, own):
                if points.ndim != 3 or (len(points), points.shape[2]) != (len(data), 3):
                    shape = list(points.shape)
                    raise InputError(f"it has shape {shape}; expected [{len(data)}, points, 3]")
                if own is not None and not np.array_equal(np.ravel(own), data.labels):
                    raise InputError(f"its labels are not those of {self.layout.clean}")
        return replace(
            data,
            name=self.folder.resolve().name,
            class_names=data.class_names or modelnet.CLASS_NAMES,
            features=None,
            feature_names=(),
        )


def published_sets(folder: Path) -> PublishedSets | None:
    """Those in ``folder``, if it has a benchmark's clean clouds and any of its corrupted ones."""
    for benchmark, layout in _LAYOUTS.items():
        files = {
            (name, severity): file
            for name in BENCHMARKS[benchmark].corruptions
            for severity in SEVERITIES
            if (file := folder / _file_name(layout, name, severity)).is_file()
        }
        if files and (folder / layout.clean).is_file():
            return PublishedSets(folder, layout, files)
    return None


def read_clouds(file: Path, rows: slice) -> Clouds:
    """Turned to z up, and otherwise as stored. Only these rows are read."""
    with _opened(file) as (points, _):
        stored = np.asarray(points[rows])
        clouds = Frame.identity(len(stored), "y").enter(stored)
        check_clouds(clouds)
    return clouds


def _file_name(layout: _Layout, name: str, severity: int) -> str:
    theirs = _THEIR_NAMES.get(name, name.replace("-", "_"))
    return layout.pattern.format(theirs, layout.first + severity - 1)


@contextmanager
def _opened(file: Path) -> Iterator[tuple[Any, Any]]:
    """Its points and any labels, unread."""
    with parsing(file, "a set of the benchmark"):
        if file.suffix == ".npy":
            yield np.load(file, mmap_mode="r"), None
        else:
            with h5py.File(file) as arrays:
                yield arrays["data"], arrays.get("label")
