"""What each attack is after: the labels to get away from, and any targets to reach."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..attacks.core.attack import checked_targets
from ..data import Dataset
from ..data.classes import number_of
from ..errors import InputError
from ..pipeline.manifest import Evaluator
from ..pipeline.scorer import Scorer
from ..randomness import cloud_random

# Keeps the draw of a random target apart from an attack's draws.
_TARGET_DRAW = 2**31 + 1


def with_goals(
    data: Dataset, victim: str, scorer: Scorer, target: Any, seed: int, notes: list[str]
) -> tuple[Dataset, np.ndarray]:
    """The data with labels and the targets asked for, and which of its clouds each entry is.

    Clouds of their target's class go, and "others" repeats each cloud for every other class.
    """
    word = target if isinstance(target, str) else None
    if word != "stored":
        data = replace(data, targets=None)
    aims = target is not None and word not in ("stored", "others")
    if aims or data.labels is None or not data.class_names:
        data = scorer.renumbered(victim, data)  # It takes on all of the model's classes.
    if data.labels is None:
        notes.append(f"The data has no labels, so it is model-labelled by {victim}.")
        data = replace(data, labels=scorer.logits(Evaluator(victim), data, seed).argmax(dim=1))
    numbers, labels = np.arange(len(data)), data.labels
    assert labels is not None
    if target is None:
        return data, numbers
    if aims:
        data = replace(data, targets=_targets(target, data, victim, seed))
    elif word == "others":
        classes, count = labels.unique(), len(data)
        numbers = numbers.repeat(len(classes))
        data = replace(data.select(numbers), targets=classes.repeat(count))
    if data.targets is None:
        raise InputError(f"{data.name} stores no targets")
    other = np.asarray(data.targets != data.labels)
    if not other.any():
        raise InputError("every cloud already belongs to its target class")
    if not other.all() and word != "others":
        notes.append(
            f"{(~other).sum()} clouds already belong to their target class, and are left out."
        )
    return data.select(other), numbers[other]


def _targets(target: Any, data: Dataset, victim: str, seed: int) -> Tensor | None:
    assert data.labels is not None
    classes = len(data.class_names)
    if isinstance(target, str) and target == "random":
        steps = [
            cloud_random(seed, row, _TARGET_DRAW).integers(1, classes) for row in range(len(data))
        ]
        return (data.labels + torch.tensor(steps)) % classes
    if isinstance(target, str):
        target = number_of(target, data.class_names, victim)
    return checked_targets(target, len(data), classes)
