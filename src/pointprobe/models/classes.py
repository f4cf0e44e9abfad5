"""Matching the classes of a data set to the outputs of a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..data import Dataset, modelnet
from ..data.classes import positions_of
from ..data.dataset import checked_labels
from ..errors import InputError
from .classifier import Classifier


class Classes(NamedTuple):
    """A model's classes, and how those of a data set map to them."""

    names: tuple[str, ...]
    # The model's number for each of the data's classes, or None where they are the same.
    numbering: Tensor | None

    def renumbered(self, data: Dataset) -> Dataset:
        """``data``, with its labels and targets as the model's outputs."""
        labels, targets = (
            x if x is None or self.numbering is None else self.numbering[x]
            for x in (data.labels, data.targets)
        )
        return replace(data, labels=labels, targets=targets, class_names=self.names)


def matched_classes(name: str, classifier: Classifier, data: Dataset) -> Classes:
    """``name`` is what errors call the model."""
    names = _class_names(name, classifier, classifier.class_count(data), data)
    if data.labels is None:
        return Classes(names, None)
    if not data.class_names:
        checked_labels(data.labels, len(data), len(names))
        return Classes(names, None)
    used = data.labels if data.targets is None else torch.cat([data.labels, data.targets])
    return Classes(names, _numbering(name, names, data, used))


def in_numbering_of(classifier: Classifier, data: Dataset) -> Dataset:
    data = replace(data, targets=None)
    return matched_classes("the model", classifier, data).renumbered(data)


def _class_names(name: str, classifier: Classifier, count: int, data: Dataset) -> tuple[str, ...]:
    """A model that names no classes is taken to have the data's, or else ModelNet40's."""
    stated = classifier.interface.class_names
    if stated is not None and len(stated) != count:
        raise InputError(f"{name} has {count} outputs but {len(stated)} class names")
    if stated is not None and stated != _numbers(count):
        return stated
    if set(data.class_names) <= set(_numbers(count)):
        return _numbers(count)
    if len(data.class_names) == count:
        return data.class_names
    if count == len(modelnet.CLASS_NAMES):
        return modelnet.CLASS_NAMES
    raise InputError(
        f"{name} has {count} outputs but {data.name} has {len(data.class_names)} classes; "
        "give the model's classes in order with --class-names"
    )


def _numbers(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _numbering(name: str, known: Sequence[str], data: Dataset, labels: Tensor) -> Tensor:
    numbering = torch.tensor(positions_of(data.class_names, known))
    if (numbering < 0).all() and len(data.class_names) == len(known):  # Folders named 0, 1, ...
        numbering = torch.tensor(positions_of(data.class_names, _numbers(len(known))))
    unknown = [
        data.class_names[label] for label in labels.unique().tolist() if numbering[label] < 0
    ]
    if unknown:
        listed = ", ".join(map(repr, unknown[:3])) + ", ..." * (len(unknown) > 3)
        raise InputError(
            f"{name} does not know the classes {listed}; keep only those it knows with --class, "
            "or get a model for this data from `pointprobe train`"
        )
    return numbering
