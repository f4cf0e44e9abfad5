"""Giving clouds the point labels that lie beside their files, and naming the classes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .. import geometry
from ..errors import InputError
from .classes import number_of
from .dataset import Dataset
from .formats.npy import read_array
from .label_sets import SHAPENET_PARTS, first_shapenet_part, is_shapenet_part, shapenet_part_names
from .layouts import Listing
from .parsing import parsing
from .point_labels import IGNORED, USUAL_IGNORED, PointGoal, as_labels
from .stored import Stored


def with_shapenet_parts(stored: Stored, file: Path, listing: Listing) -> Stored:
    """A .txt file has them in its last column. A .seg file counts its category's from 1."""
    assert listing.class_names and listing.labels
    if not all(name.lower() in SHAPENET_PARTS for name in listing.class_names):
        return stored
    labels, own = None, file.parent.with_name("points_label") / f"{file.stem}.seg"
    if stored.features is not None and len(stored.feature_names) == 4:
        labels = as_labels(stored.features[0][:, 3])
    elif own.is_file():
        with parsing(own, "one whole number a line"):
            labels = np.array(own.read_bytes().split(), np.int64)
        if len(labels) != len(stored.points[0]):
            raise InputError(f"{own} does not hold one label for each point of {file}")
        labels += first_shapenet_part(listing.class_names[listing.label_of[file]]) - 1
    if labels is None:
        return stored
    return replace(stored, point_labels=labels[None], point_class_names=shapenet_part_names())


def labelled_by_file(parts: list[Stored], file: Path) -> list[Stored] | None:
    """With the labels of a .npy file, if it has one for every point."""
    with parsing(file, "in the .npy format"):
        labels = as_labels(np.ravel(read_array(file.expanduser())))
    sizes = [len(cloud) for part in parts for cloud in part.points]
    if labels is None or len(labels) != sum(sizes) or len(labels) == len(sizes):
        return None
    clouds = iter(np.split(labels, np.cumsum(sizes)[:-1]))
    return [replace(part, point_labels=[next(clouds) for _ in part.ids]) for part in parts]


def with_point_classes(
    data: Dataset, stated: Sequence[tuple[str, ...]], ignore: Sequence[str | int]
) -> Dataset:
    """``stated`` are the names that the layout and each file give the classes, if any."""
    if data.point_labels is None:
        if ignore:
            raise InputError("the data has no point labels to ignore")
        return data
    names = max(stated, key=len)
    if any(own != names[: len(own)] for own in stated):
        raise InputError("the files name the classes of their points differently")
    names = names or _shapenet_names(data)
    ignored = [
        int(own) if str(own).isdigit() else number_of(own, names, "the points") for own in ignore
    ]
    if len(names) <= USUAL_IGNORED:
        ignored.append(USUAL_IGNORED)
    labels = geometry.map_sizes(
        lambda own: own.masked_fill(torch.isin(own, torch.tensor(ignored).long()), IGNORED),
        data.point_labels,
    )
    goal = (data.provenance or {}).get("goal")
    return replace(
        data, point_labels=labels, point_class_names=names, goal=goal and PointGoal(*goal)
    )


def _shapenet_names(data: Dataset) -> tuple[str, ...]:
    """Its HDF5 files do not name their parts."""
    if data.labels is None or not isinstance(data.point_labels, Tensor):
        return ()
    if [name.lower() for name in data.class_names] == list(SHAPENET_PARTS):
        return shapenet_part_names()
    if data.class_names or not is_shapenet_part(data.labels.numpy(), data.point_labels.numpy()):
        return ()
    return shapenet_part_names([str(number) for number in range(len(SHAPENET_PARTS))])
