"""One numbering of classes, across files and splits that each have their own."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..files import reading
from . import modelnet
from .dataset import MAX_CLASSES, Dataset, checked_labels
from .layouts import Listing
from .stored import Stored

Names = tuple[str, ...]


def joined_labels(
    parts: Sequence[Stored], listing: Listing, label_file: str | PathLike[str] | None
) -> tuple[np.ndarray | None, np.ndarray | None, Names]:
    """The labels and targets of all the files' clouds, and the class names that they index."""
    own_names = [part.class_names or listing.class_names or () for part in parts]
    if listing.labels is not None:
        own_names = [listing.class_names or () for _ in parts]
    names = _union(own_names)
    ids = [name for part in parts for name in part.ids]
    labels = _by_name_or_number([part.labels for part in parts], own_names, names, "label")
    targets = _by_name_or_number([part.targets for part in parts], own_names, names, "target")
    if label_file is not None:
        with reading(Path(label_file)):
            labels = np.load(label_file, allow_pickle=False)
    elif labels is None and any(part.labels is not None for part in parts):
        bare = next(f for f, part in zip(listing.files, parts, strict=True) if part.labels is None)
        raise InputError(f"{bare} has no labels, unlike the files beside it")
    if labels is None:
        return None, targets, names
    if labels.dtype.kind in "SU":
        found, codes = np.unique(np.ravel(labels).astype(str), return_inverse=True)
        names = _union([names, found.tolist()])
        labels = _numbers_in(found.tolist(), names)[codes]
    if not names and all(name.rpartition("_")[0] in modelnet.CLASS_NAMES for name in ids):
        names = modelnet.CLASS_NAMES
    return checked_labels(labels, len(ids), len(names) or MAX_CLASSES).numpy(), targets, names


def with_common_classes(splits: list[Dataset]) -> list[Dataset]:
    """The splits, renumbered by the first one's class names and then any that it lacks."""
    names = _union([data.class_names for data in splits])

    def renumbered(data: Dataset) -> Dataset:
        if data.class_names in (names, ()):
            return data
        numbers = torch.from_numpy(_numbers_in(data.class_names, names))
        labels = None if data.labels is None else numbers[data.labels]
        targets = None if data.targets is None else numbers[data.targets]
        return replace(data, labels=labels, targets=targets, class_names=names)

    return [renumbered(data) for data in splits]


def _union(lists: Sequence[Sequence[str]]) -> Names:
    if all(names == lists[0] for names in lists):
        return tuple(lists[0])
    return tuple(dict.fromkeys(name for names in lists for name in names))


def _numbers_in(names: Sequence[str], among: Names) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(among)}
    return np.array([numbers[name] for name in names], np.int64)


def _by_name_or_number(
    columns: list[Any], own_names: list[Names], names: Names, kind: str
) -> np.ndarray | None:
    """The files' labels joined. Numbers that index a file's own names come to index ``names``."""
    if any(column is None for column in columns):
        return None
    renumbered = []
    for column, own in zip(columns, own_names, strict=True):
        if own != names and column.dtype.kind not in "SU":
            if not own:
                raise InputError("some of the files name their classes and others do not")
            column = _numbers_in(own, names)[
                checked_labels(column, len(column), len(own), kind).numpy()
            ]
        renumbered.append(column)
    return np.concatenate(renumbered)
