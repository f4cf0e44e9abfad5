"""From files to clouds: as stored (`load_points`), or in the common frame (`load_data`)."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError, check_whole, look_up
from ..files import reading
from ..geometry import Clouds
from . import modelnet, shapes
from .classes import positions_of
from .dataset import MAX_CLASSES, Dataset, checked_labels, take
from .download import modelnet40_folder
from .formats import read_file
from .frames import Frame, as_clouds, is_normalised, rotation_to_z
from .layouts import EmptySplit, Listing, list_files
from .sampling import resample
from .splits import balanced_sample, validation_mask
from .stored import MAX_POINTS, Stored

Source = str | PathLike[str]
DataLike = Dataset | Source

USUAL_POINTS = 1024
# The files that each split is in.
_SPLITS = {"test": "test", "train": "train", "validation": "train"}
_MAX_SHAPES = 100_000


def load_points(path: Source, points: int = USUAL_POINTS) -> Clouds:
    """[N, 3]: a cloud's points as stored, or ``points`` points of a mesh's surface.

    Float32, unless that would blur the shape, as it does map coordinates. A file of several
    clouds gives [n, N, 3].
    """
    check_whole("points", points, 1, MAX_POINTS)
    stored = read_file(Path(path), points).points
    if len(stored) > 1:
        return as_clouds(stored)
    cloud = stored[0]
    is_far = cloud.dtype != np.float32 and _is_far_from_the_origin(cloud)
    return torch.from_numpy(np.ascontiguousarray(cloud, np.float64 if is_far else np.float32))


def _is_far_from_the_origin(cloud: np.ndarray) -> bool:
    sample = cloud[:: -(-len(cloud) // 1000)].astype(float)
    return np.abs(sample).max() > 100 * np.ptp(sample, axis=0).max()


@dataclass(frozen=True)
class _Choice:
    split: str
    limit: int | None
    classes: Sequence[str]
    seed: int

    def positions(self, labels: Any, count: int, names: Sequence[str]) -> np.ndarray:
        known = np.zeros(count, int) if labels is None else np.asarray(labels)
        wanted = np.ones(count, bool)
        if self.split != "test":
            wanted = validation_mask(known) == (self.split == "validation")
        if self.classes:
            found = positions_of(self.classes, names)
            if -1 in found:
                raise InputError(f"the data has no class named {self.classes[found.index(-1)]!r}")
            wanted &= np.isin(known, found)
        chosen = np.flatnonzero(wanted)
        if len(chosen) == 0:
            raise EmptySplit(f"the {self.split} split has no clouds")
        return (
            chosen[balanced_sample(known[chosen], self.limit, self.seed)] if self.limit else chosen
        )


def load_data(
    source: Source = shapes.NAME,
    split: str = "test",
    limit: int | None = None,
    *,
    points: int | None = None,
    up: str | None = None,
    labels: Source | None = None,
    classes: Sequence[str] = (),
    normalise: bool = True,
    seed: int = 0,
) -> Dataset:
    """A file or folder of clouds, ``"shapes"`` (built in) or ``"modelnet40"`` (downloaded).

    ``split`` is "test", "train" or "validation", which is a fixed part of the training files that
    "train" leaves out. ``limit`` draws a class-balanced sample by ``seed``. ``points`` resamples
    each cloud, ``up`` overrules the format's up axis, ``labels`` names a .npy file of labels, and
    ``classes`` keeps only those classes. Clouds that do not already fill the unit sphere are
    centred and scaled to do so, unless ``normalise`` is false.
    """
    files_split = look_up("split", split, _SPLITS)
    check_whole("seed", seed, 0)
    for name, value in (("limit", limit), ("points", points)):
        if value is not None:
            check_whole(name, value, 1, MAX_POINTS)
    rotation_to_z(up or "z")
    if _is_built_in(source):
        return _built_in(split, limit, points or USUAL_POINTS, classes, seed)

    path = _located(source)
    listing, choice = list_files(path, files_split), _Choice(split, limit, classes, seed)
    if listing.labels is not None:  # Choose first, so that only the chosen files are read.
        chosen = choice.positions(listing.labels, len(listing.files), listing.class_names or ())
        listing = replace(
            listing, files=take(listing.files, chosen), labels=take(listing.labels, chosen)
        )
        choice = _Choice("test", None, (), seed)
    parts = [read_file(file, points or USUAL_POINTS) for file in listing.files]
    stored = _joined(parts, listing, labels)
    chosen = choice.positions(stored.labels, len(stored.ids), stored.class_names or ())

    up = up or listing.up or stored.up
    frames = [_frame(part, up, normalise) for part in parts]
    frame, clouds = Frame.join(frames)[chosen], stored.points
    if len(chosen) < len(clouds):
        clouds = take(clouds, chosen)
    if normalise and stored.frame is None:
        clouds = _resampled(clouds, points, listing.ordered)
    enter = as_clouds if stored.in_frame else frame.enter
    return Dataset(
        enter(clouds),
        take(stored.labels, chosen),
        tuple(take(list(stored.ids), chosen)),
        stored.class_names or (),
        name=path.resolve().name,
        synthetic=bool(stored.provenance and stored.provenance.get("synthetic")),
        frame=frame,
        targets=take(stored.targets, chosen),
        clean=None if stored.clean is None else enter(take(stored.clean, chosen)),
        provenance=stored.provenance,
    )


def load_splits(source: Source, limit: int | None = None, **settings: Any) -> dict[str, Dataset]:
    """The training clouds, and whichever of "validation" and "test" are kept apart from them."""
    splits = {"train": load_data(source, "train", limit, **settings)}
    with suppress(EmptySplit):
        splits["validation"] = load_data(source, "validation", limit, **settings)
    with suppress(EmptySplit):
        if _is_built_in(source) or list_files(_located(source), "test").is_split:
            splits["test"] = load_data(source, "test", limit, **settings)
    return splits


def _is_built_in(source: Source) -> bool:
    return source == shapes.NAME and not Path(source).exists()


def _located(source: Source) -> Path:
    path = Path(source).expanduser()
    return modelnet40_folder() if source == "modelnet40" and not path.exists() else path


def _built_in(
    split: str, limit: int | None, points: int, classes: Sequence[str], seed: int
) -> Dataset:
    count = limit or shapes.SPLIT_SIZES[split]
    check_whole("limit", count, 1, _MAX_SHAPES)
    found = positions_of(classes, shapes.CLASS_NAMES)
    if -1 in found:
        raise InputError(f"the built-in shapes are {', '.join(shapes.CLASS_NAMES)}")
    return shapes.shapes(count, points, seed, split, [shapes.CLASS_NAMES[i] for i in found])


def _joined(parts: list[Stored], listing: Listing, label_file: Source | None) -> Stored:
    """All files' clouds as one set, with checked labels and whatever class names are known."""

    def column(name: str) -> Any:
        values = [getattr(part, name) for part in parts]
        if len(parts) == 1 or any(value is None for value in values):
            return values[0] if len(parts) == 1 else None
        return [entry for value in values for entry in value]

    ids, labels = column("ids"), column("labels")
    if listing.labels is not None:
        labels = np.repeat(listing.labels, [len(part.ids) for part in parts])
    if label_file is not None:
        with reading(Path(label_file)):
            labels = np.load(label_file, allow_pickle=False)
    names = (
        listing.class_names
        if listing.labels is not None
        else parts[0].class_names or listing.class_names
    )
    if labels is not None:
        if np.asarray(labels).dtype.kind in "SU":  # Classes given by name.
            found, labels = np.unique(np.asarray(labels).astype(str), return_inverse=True)
            names = tuple(found.tolist())
        if names is None and all(name.rpartition("_")[0] in modelnet.CLASS_NAMES for name in ids):
            names = modelnet.CLASS_NAMES
        labels = checked_labels(labels, len(ids), len(names or ()) or MAX_CLASSES).numpy()
    changes = {name: column(name) for name in ("points", "targets", "clean")}
    return replace(parts[0], ids=ids, labels=labels, class_names=names, **changes)


def _frame(stored: Stored, up: str, normalise: bool) -> Frame:
    if stored.frame is not None:
        return stored.frame if stored.provenance else replace(stored.frame, up=up)
    if not normalise or is_normalised(stored.points):
        return Frame.identity(len(stored.points), up)
    return Frame.fitting(stored.points, up)


def _resampled(clouds: Any, points: int | None, ordered: bool) -> Any:
    if ordered and max(map(len, clouds)) > (points or USUAL_POINTS):
        clouds = [cloud[: points or USUAL_POINTS] for cloud in clouds]
    if points is None or set(map(len, clouds)) == {points}:
        return clouds
    return [resample(cloud, points) for cloud in clouds]
