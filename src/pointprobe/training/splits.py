"""The data as the training loop takes it."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .. import geometry
from ..data import Dataset
from ..errors import InputError


def stacked_split(data: Dataset, needs_labels: bool) -> Dataset:
    if data.labels is None and needs_labels:
        raise InputError(f"{data.name} has no labels to train on")
    if len(geometry.indices_by_size(data.points)) > 1:
        raise InputError("training needs clouds of equal size")
    points = data.points if isinstance(data.points, Tensor) else torch.stack(list(data.points))
    features = None if data.features is None else geometry.stacked(data.features)
    labels = None if data.point_labels is None else geometry.stacked(data.point_labels)
    return replace(
        data,
        points=points.float(),
        features=features,
        point_labels=labels,
        clean=None,
        clean_features=None,
    )


def with_trained_classes(splits: dict[str, Dataset]) -> dict[str, Dataset]:
    """Renumbered by the classes of the training clouds, without the clouds of any other."""
    labels: dict[str, Any] = {name: split.labels for name, split in splits.items()}
    seen, names = labels["train"].unique(), splits["train"].class_names
    names = tuple(names[label] if names else str(label) for label in seen.tolist())
    renumbered = {}
    for name, split in splits.items():
        if (known := torch.isin(labels[name], seen)).any():
            numbers = torch.searchsorted(seen, labels[name][known])
            renumbered[name] = replace(
                split.select(known.numpy()), labels=numbers, class_names=names, targets=None
            )
    return renumbered
