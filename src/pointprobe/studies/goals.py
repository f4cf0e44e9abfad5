"""What each attack is after: the labels to get away from, and any targets to reach."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..attacks.base import checked_targets, cloud_random
from ..data import Dataset
from ..data.classes import number_of
from ..errors import InputError
from ..models.adapter import Adapter
from .subjects import Subject, subject

# Keeps the draw of a random target apart from an attack's draws.
_TARGET_DRAW = 2**31 + 1


def with_goals(
    data: Dataset, name: str, model: Adapter, target: Any, seed: int, notes: list[str]
) -> Dataset:
    """The data with labels, and with the targets asked for; clouds of their target's class go."""
    if data.labels is None:
        notes.append(f"The data has no labels, so it is model-labelled by {name}.")
    word = target if isinstance(target, str) else None
    aims = target is not None and word not in ("stored", "others")
    if aims or data.labels is None or not data.class_names:
        with subject(name, model, data) as source:  # The data takes on all of the model's classes.
            targets = _targets(target, source, seed) if aims else source.renumbered(data.targets)
            data = replace(
                data, labels=source.labels, class_names=source.class_names, targets=targets
            )
    if target is None:
        return replace(data, targets=None)
    if word == "others":  # Each cloud once for every class in the data.
        assert data.labels is not None
        classes, count = data.labels.unique(), len(data)
        data = data.select(np.arange(count).repeat(len(classes)))
        data = replace(data, targets=classes.repeat(count))
    if data.targets is None:
        raise InputError(f"{data.name} stores no targets")
    other = np.asarray(data.targets != data.labels)
    if not other.any():
        raise InputError("every cloud already belongs to its target class")
    if not other.all() and word != "others":
        notes.append(
            f"{(~other).sum()} clouds already belong to their target class, and are left out."
        )
    return data.select(other)


def _targets(target: Any, source: Subject, seed: int) -> Tensor | None:
    count, classes = len(source.labels), len(source.class_names)
    if isinstance(target, str) and target == "random":
        steps = [
            cloud_random(seed, index, _TARGET_DRAW).integers(1, classes) for index in range(count)
        ]
        return (source.labels + torch.tensor(steps)) % classes
    if isinstance(target, str):
        target = number_of(target, source.class_names, source.name)
    return checked_targets(target, count, classes)
