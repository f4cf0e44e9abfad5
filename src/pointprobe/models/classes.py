"""Matching the classes of a data set to the outputs of a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from .. import geometry
from ..data import Dataset, modelnet
from ..data.classes import positions_of
from ..data.dataset import checked_labels, checked_point_labels
from ..data.label_sets import KITTI_CLASSES
from ..data.point_labels import IGNORED
from ..errors import InputError
from .classifier import Classifier


class Classes(NamedTuple):
    """A model's classes, and how those of a data set map to them."""

    names: tuple[str, ...]
    # The model's number for each of the data's classes, or None where they are the same.
    numbering: Tensor | None
    are_of_points: bool = False

    def renumbered(self, data: Dataset) -> Dataset:
        """``data``, with its labels and targets as the model's outputs."""
        if self.are_of_points:
            own = data.point_labels
            if own is not None and self.numbering is not None:
                table = torch.cat([self.numbering, torch.tensor([IGNORED])])
                own = geometry.map_sizes(lambda labels: table[labels], own)
            return replace(data, point_labels=own, point_class_names=self.names)
        labels, targets = (
            x if x is None or self.numbering is None else self.numbering[x]
            for x in (data.labels, data.targets)
        )
        return replace(data, labels=labels, targets=targets, class_names=self.names)


def matched_classes(name: str, classifier: Classifier, data: Dataset) -> Classes:
    """``name`` is what errors call the model."""
    if classifier.segments:
        return _matched_point_classes(name, classifier, data)
    names = _class_names(name, classifier, classifier.class_count(data), data)
    if data.labels is None:
        return Classes(names, None)
    if not data.class_names:
        checked_labels(data.labels, len(data), len(names))
        return Classes(names, None)
    used = data.labels if data.targets is None else torch.cat([data.labels, data.targets])
    return Classes(names, _numbering(name, names, data, used))


def _matched_point_classes(name: str, classifier: Classifier, data: Dataset) -> Classes:
    """By name or else by number, so that ``--class-names 2,6`` picks two of LAS's codes."""
    count, own = classifier.class_count(data), data.point_class_names
    names = classifier.interface.class_names or (own if len(own) == count else _numbers(count))
    if own == KITTI_CLASSES and names == _numbers(len(own) + 1):
        names = ("unlabeled", *own)
    if len(names) != count:
        raise InputError(f"{name} has {count} outputs but {len(names)} class names")
    if data.point_labels is None:
        return Classes(names, None, True)
    if names == _numbers(count) and own and not classifier.interface.class_names and own != names:
        raise InputError(
            f"{name} has {count} outputs but {data.name} has {len(own)} classes of points; "
            "give the model's classes in order with --class-names"
        )
    used = torch.cat([labels.unique() for labels in data.point_labels]).unique()
    if not own and not all(map(str.isdigit, names)):
        checked_point_labels(data.point_labels, data.points, count)
        return Classes(names, None, True)
    own = own or _numbers(max(int(used.max()) + 1, *(int(known) + 1 for known in names)))
    by_name, by_number = (torch.tensor(positions_of(x, names)) for x in (own, _numbers(len(own))))
    numbering = torch.where(by_name < 0, by_number, by_name)
    if unknown := [own[label] for label in used.tolist() if label >= 0 and numbering[label] < 0]:
        raise InputError(
            f"{name} does not know the point class {unknown[0]!r}; name its classes with "
            "--class-names, or leave that one out with --ignore"
        )
    return Classes(names, numbering, True)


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
