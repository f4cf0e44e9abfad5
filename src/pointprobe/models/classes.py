"""Matching the classes of a data set to the outputs of a model."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..data import Dataset, modelnet
from ..data.classes import positions_of
from ..data.dataset import checked_labels
from ..errors import InputError
from .adapter import Adapter
from .victim import borrowed


def matched_classes(
    name: str, adapter: Adapter, count: int, data: Dataset
) -> tuple[tuple[str, ...], Tensor | None, Tensor | None]:
    """The names of the model's ``count`` outputs, the labels as outputs, and the model's number
    for each of the data's classes (None where they are the same).
    """
    names = _class_names(name, adapter, count, data)
    labels, numbering = data.labels, None
    if labels is not None:
        if data.class_names:
            numbering = _numbering(name, names, data, labels)
            labels = numbering[labels]
        checked_labels(labels, len(data), len(names))
    return names, labels, numbering


def in_numbering_of(adapter: Adapter, data: Dataset) -> Dataset:
    with borrowed(adapter, data.points[:1]) as victim:
        names, labels, _ = matched_classes("the model", adapter, victim.classes(), data)
    return replace(data, labels=labels, class_names=names, targets=None)


def _class_names(name: str, adapter: Adapter, count: int, data: Dataset) -> tuple[str, ...]:
    """A model that names no classes is taken to have the data's, or else ModelNet40's."""
    stated = adapter.interface.class_names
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
