"""One numbering of classes, across files and splits that each have their own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from . import modelnet
from .dataset import MAX_CLASSES, Dataset, checked_labels
from .formats.npy import read_array
from .layouts import Listing
from .parsing import parsing
from .stored import Stored

Names = tuple[str, ...]
# Labels, targets, and the class names that they index.
Labelling = tuple[np.ndarray | None, np.ndarray | None, Names]


def joined_labels(
    parts: Sequence[Stored],
    listing: Listing,
    label_file: str | PathLike[str] | None,
    other_split: Iterable[Stored] = (),
) -> Labelling:
    """The labels and targets of all the files' clouds, and the class names that they index.

    The files of the ``other_split`` are read only if these leave open where labels start.
    """
    if label_file is None and _counts_from_one(parts, other_split, listing):
        parts = [_counted_from_zero(part) for part in parts]
    own_names = [part.class_names or listing.class_names or () for part in parts]
    if listing.labels is not None:
        own_names = [listing.class_names or () for _ in parts]
    names = _union(own_names)
    ids = [name for part in parts for name in part.ids]
    labels = _by_name_or_number([part.labels for part in parts], own_names, names, "label")
    targets = _by_name_or_number([part.targets for part in parts], own_names, names, "target")
    if label_file is not None:
        with parsing(Path(label_file), "in the .npy format"):
            labels = read_array(Path(label_file).expanduser())
        if _reaches_last_class(labels, names):
            labels = labels - 1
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


def _counts_from_one(
    parts: Sequence[Stored], other_split: Iterable[Stored], listing: Listing
) -> bool:
    """Whether no label is 0, and one is as large as the number of class names."""
    for part in parts:
        has_names = part.class_names or listing.class_names
        if not has_names or part.provenance or not _is_positive(part.labels):
            return False
    return any(
        _reaches_last_class(part.labels, part.class_names or listing.class_names or ())
        for part in chain(parts, other_split)
    )


def _is_positive(labels: Any) -> bool:
    return labels is not None and labels.dtype.kind in "iuf" and bool((labels >= 1).all())


def _reaches_last_class(labels: Any, names: Names) -> bool:
    return _is_positive(labels) and labels.size > 0 and labels.max() == len(names)


def _counted_from_zero(part: Stored) -> Stored:
    labels, targets = (None if old is None else old - 1 for old in (part.labels, part.targets))
    return replace(part, labels=labels, targets=targets)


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
