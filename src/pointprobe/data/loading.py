"""From files to clouds: as stored (`load_points`), or in the common frame (`load_data`)."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError, check_whole, look_up
from ..geometry import Clouds
from . import aligned, shapes
from .choice import Choice
from .classes import positions_of
from .conversion import USUAL_POINTS, Conversion
from .dataset import Dataset, take
from .download import modelnet40_folder
from .formats import read_file
from .frames import as_clouds
from .joining import joined
from .labels import Labelling, joined_labels, with_common_classes
from .layouts import EmptySplit, Listing, list_files
from .segments import labelled_by_file, with_point_classes, with_shapenet_parts
from .stored import MAX_POINTS, Stored

Source = str | PathLike[str]
DataLike = Dataset | Source

_SPLITS = dict.fromkeys(("test", "train", "validation"))
_MAX_SHAPES = 100_000
_DOWNLOADS: dict[Source, Callable[[], Path]] = {
    "modelnet40": modelnet40_folder,
    aligned.NAME: aligned.aligned_folder,
    aligned.ATTACK_SET: aligned.attack_set_file,
}


def load_points(path: Source, points: int = USUAL_POINTS) -> Clouds:
    """A cloud's points as stored, or points drawn uniformly from a mesh's surface.

    Args:
        path: A file in any known format.
        points: How many to draw from a mesh. A cloud keeps its own.

    Returns:
        [N, 3], or [n, N, 3] for a file of several clouds. Float32, unless that would blur the
        shape, as it does map coordinates.

    Example:
        >>> import pointprobe as pp, numpy as np
        >>> np.savetxt("corners.xyz", np.eye(3))
        >>> pp.load_points("corners.xyz").shape
        torch.Size([3, 3])
    """
    check_whole("points", points, 1, MAX_POINTS)
    stored = read_file(Path(path), points, points_only=True).points
    if len(stored) > 1:
        return as_clouds(stored)
    cloud = stored[0]
    is_far = cloud.dtype != np.float32 and _is_far_from_the_origin(cloud)
    return torch.from_numpy(np.ascontiguousarray(cloud, np.float64 if is_far else np.float32))


def _is_far_from_the_origin(cloud: np.ndarray) -> bool:
    sample = cloud[:: -(-len(cloud) // 1000)].astype(float)
    return np.abs(sample).max() > 100 * np.ptp(sample, axis=0).max()


def load_data(
    source: Source = shapes.NAME,
    split: str = "test",
    limit: int | None = None,
    *,
    points: int | None = None,
    default_points: int | None = None,
    up: str | None = None,
    labels: Source | None = None,
    classes: Sequence[str] = (),
    ignore: Sequence[str | int] = (),
    exclude: Collection[str] = (),
    normalise: bool = True,
    unit: str = "m",
    seed: int = 0,
) -> Dataset:
    """Read a data set into the common frame: z up, within the unit sphere.

    Args:
        source: A file or folder of clouds, "shapes" (built in), or one of "modelnet40",
            "modelnet40-aligned" and "attack-set" (downloaded).
        split: "test", "train" or "validation", a fixed part of the training files that "train"
            leaves out. A source without splits is whole as "test", and "train" also leaves out
            a fixed 20% of it.
        limit: Draw a class-balanced sample of this size, by ``seed``.
        points: Resample each cloud to this size. A saved adversarial set refuses it.
        default_points: The same, where ``points`` is None, ``normalise`` is true and the source
            is no saved adversarial set.
        up: Overrule the format's up axis: "x", "y" or "z".
        labels: A .npy file of one label a cloud, or one a point, which overrules the data's own.
        classes: Keep only the classes with these names.
        ignore: The names or numbers of the point labels that are not to be scored. Negative ones
            never are, nor is 255 unless the data names it.
        exclude: Leave out the clouds with these `Dataset.fingerprints`, before ``limit``.
        normalise: Centre and scale clouds that do not already fill the unit sphere.
        unit: Of the files' coordinates, for budgets that are lengths: "m", "cm" or "mm".

    Returns:
        A `Dataset` whose ``points`` are [n, N, 3], or a list of [N, 3] if the sizes differ.

    Example:
        >>> import pointprobe as pp
        >>> data = pp.load_data("shapes", limit=4, points=256)
        >>> data.points.shape, data.class_names[data.labels[0]]
        (torch.Size([4, 256, 3]), 'airplane')
    """
    look_up("split", split, _SPLITS)
    conversion = Conversion(points, default_points, up, normalise)
    data = _load(
        source, Choice(split, limit, classes, exclude, seed, ignore=ignore), conversion, labels
    )
    return replace(data, unit=unit)


def load_splits(
    source: Source,
    limit: int | None = None,
    *,
    labels: Source | None = None,
    classes: Sequence[str] = (),
    ignore: Sequence[str | int] = (),
    exclude: Collection[str] = (),
    seed: int = 0,
    hold_out: bool = True,
    **conversion: Any,
) -> dict[str, Dataset]:
    """The training clouds, and whichever of "validation" and "test" are kept apart from them.

    For a source without splits, "test" is the 20% that "train" leaves out, unless ``hold_out`` is
    false. The other arguments are those of `load_data`. A class has the same number in each split.
    """

    def load(split: str) -> Dataset:
        choice = Choice(split, limit, classes, exclude, seed, hold_out, ignore)
        return _load(source, choice, Conversion(**conversion), labels)

    splits = {"train": load("train")}
    with suppress(EmptySplit):
        splits["validation"] = load("validation")
    with suppress(EmptySplit):
        splits["test"] = load("held-out" if splits["train"].fingerprints else "test")
    return dict(zip(splits, with_common_classes(list(splits.values())), strict=True))


def _load(source: Source, choice: Choice, conversion: Conversion, labels: Source | None) -> Dataset:
    if _is_built_in(source):
        return _built_in(choice, conversion, labels)
    path = _located(source)
    files_split = "test" if choice.split == "test" else "train"
    listing = list_files(path, files_split)
    names = [listing.point_class_names]

    def read(file: Path) -> Stored:
        stored = read_file(file, conversion.size or USUAL_POINTS, files_split)
        if listing.is_shapenet_part:
            stored = with_shapenet_parts(stored, file, listing)
        names.append(stored.point_class_names)
        return stored

    def other_split() -> Iterator[Stored]:
        other = "train" if files_split == "test" else "test"
        with suppress(EmptySplit):
            for file in list_files(path, other).files if listing.is_split else ():
                yield read_file(file, split=other)

    if listing.labels is not None and labels is None:
        data = _from_labelled_files(listing, read, choice, conversion)
    else:
        parts = [read(file) for file in listing.files]
        if labels is not None and (labelled := labelled_by_file(parts, Path(labels))):
            parts, labels = labelled, None
        labelling = joined_labels(parts, listing, labels, other_split())
        data = _from_labelled_clouds(listing, parts, labelling, choice, conversion)
    if listing.are_scenes:
        data = replace(data, labels=None)
    data = with_point_classes(data, names, choice.ignore)
    return replace(data, name=listing.variant or path.resolve().name)


def _from_labelled_files(
    listing: Listing, read: Callable[[Path], Stored], choice: Choice, conversion: Conversion
) -> Dataset:
    """The listing has the labels, so only the chosen files are read, one at a time."""
    labels, names = np.array(listing.labels, int), listing.class_names or ()
    candidates, excluded = choice.candidates(labels, names, listing.is_split), 0
    if choice.exclude:
        masks = [choice.is_kept(read(listing.files[at])) for at in candidates]
        excluded = sum(int((~mask).sum()) for mask in masks)
        candidates = candidates[[mask.any() for mask in masks]]
    chosen = choice.sample(candidates, labels)
    pieces = []
    for at in chosen:
        stored = read(listing.files[at])
        pieces.append(conversion.apply(stored, np.flatnonzero(choice.is_kept(stored)), listing))
    cloud_labels = np.repeat(labels[chosen], [len(piece) for piece in pieces])
    data = replace(
        joined(pieces), labels=torch.from_numpy(cloud_labels), class_names=names, excluded=excluded
    )
    if choice.limit and len(data) > choice.limit:  # Some files held several clouds.
        return data.select(choice.sample(np.arange(len(data)), cloud_labels))
    return data


def _from_labelled_clouds(
    listing: Listing,
    parts: list[Stored],
    labelling: Labelling,
    choice: Choice,
    conversion: Conversion,
) -> Dataset:
    labels, targets, names = labelling
    sizes = [len(part.ids) for part in parts]
    if labels is None and choice.classes:
        raise InputError("the data has no labels, so classes cannot be chosen from it")
    known = np.zeros(sum(sizes), int) if labels is None else labels
    candidates = choice.candidates(known, names, listing.is_split)
    kept = candidates[np.concatenate([choice.is_kept(part) for part in parts])[candidates]]
    chosen = choice.sample(kept, known)
    pieces = []
    for part, size, end in zip(parts, sizes, np.cumsum(sizes), strict=True):
        positions = chosen[(end - size <= chosen) & (chosen < end)] - (end - size)
        if len(positions):
            pieces.append(conversion.apply(part, positions, listing))
    return replace(
        joined(pieces, among=parts),
        labels=take(labels, chosen),
        targets=take(targets, chosen),
        class_names=names,
        excluded=len(candidates) - len(kept),
    )


def _is_built_in(source: Source) -> bool:
    return source == shapes.NAME and not Path(source).exists()


def _located(source: Source) -> Path:
    path = Path(source).expanduser()
    return _DOWNLOADS[source]() if source in _DOWNLOADS and not path.exists() else path


def _built_in(choice: Choice, conversion: Conversion, labels: Source | None) -> Dataset:
    if labels is not None:
        raise InputError("the built-in shapes have their own labels; give none")
    if choice.ignore:
        raise InputError("the built-in shapes have no point labels to ignore")
    if conversion.up not in (None, "z"):
        raise InputError("the built-in shapes are z up; give no up axis")
    count = choice.limit or shapes.SPLIT_SIZES[choice.split]
    check_whole("limit", count, 1, _MAX_SHAPES)
    found = positions_of(choice.classes, shapes.CLASS_NAMES)
    if -1 in found:
        raise InputError(f"the built-in shapes are {', '.join(shapes.CLASS_NAMES)}")
    classes = [shapes.CLASS_NAMES[position] for position in found]
    return shapes.shapes(count, conversion.size or USUAL_POINTS, choice.seed, choice.split, classes)
