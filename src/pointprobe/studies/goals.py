"""What each attack is after: the labels to get away from, and any targets to reach."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..attacks.core.attack import checked_targets
from ..data import Dataset
from ..data.classes import number_of
from ..data.point_labels import IGNORED, PointGoal
from ..errors import InputError
from ..pipeline.manifest import Evaluator
from ..pipeline.scorer import Scorer
from ..randomness import cloud_random
from ..wording import left_out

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
        notes.append(left_out((~other).sum(), "the target is already the true class"))
    return data.select(other), numbers[other]


def with_point_labels(
    data: Dataset, victim: str, scorer: Scorer, seed: int, notes: list[str]
) -> Dataset:
    """The clouds that have points to score, in the classes of the segmenter ``victim``."""
    data = scorer.renumbered(victim, replace(data, targets=None, goal=None))
    if data.point_labels is None:
        notes.append(f"The data has no point labels, so it is model-labelled by {victim}.")
        labels = scorer.predictions(Evaluator(victim), data, seed, is_clean=True)
        return replace(data, point_labels=labels)
    is_scored = np.array([bool((labels != IGNORED).any()) for labels in data.point_labels])
    if not is_scored.any():
        raise InputError(f"every point of {data.name} is ignored, so there is nothing to score")
    if not is_scored.all():
        notes.append(left_out((~is_scored).sum(), "every point is ignored"))
    return data.select(is_scored)


def with_point_goal(
    data: Dataset, victim: str, hide: Any, target: Any, confine: bool, notes: list[str]
) -> tuple[Dataset, np.ndarray]:
    """As ``with_goals``, for a segmenter. The clouds that lack the class to ``hide`` go."""
    if hide is None:
        if target is not None or confine:
            raise InputError("on a segmenter, --target and --confine need a class to --hide")
        return data, np.arange(len(data))
    names = data.point_class_names
    hidden = number_of(hide, names, victim)
    aim = None if target is None else number_of(target, names, victim)
    if aim == hidden:
        raise InputError(f"the points of {names[hidden]} already belong to their target class")
    assert data.point_labels is not None
    has_class = np.array([bool((labels == hidden).any()) for labels in data.point_labels])
    if not has_class.any():
        raise InputError(f"no point of these clouds belongs to {names[hidden]}")
    if not has_class.all():
        notes.append(left_out((~has_class).sum(), f"there is no {names[hidden]} to hide"))
    data = data.select(has_class)
    if aim is not None and (parts := data.parts(names)) is not None and not parts[:, aim].all():
        raise InputError(f"{names[aim]} is a part of another category than {names[hidden]}")
    goal = PointGoal(names[hidden], None if aim is None else names[aim], confine)
    return replace(data, goal=goal), np.flatnonzero(has_class)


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
