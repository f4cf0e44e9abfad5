"""Telling a robust model from one whose gradients mislead (Athalye et al. 2018)."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...data import Dataset
from ...models import Classifier
from ...models.modes import frozen
from ...randomness import seeded
from ..core.budgets import Ball, Budget, Linf
from ..core.criteria import Criterion
from ..core.task import Task
from .randomised import shuffled_shortfalls
from .straight_through import straight_through

_DRAWS = 4
# On smaller changes of a coordinate, a network's own jumps between neighbours outweigh its slope.
_LEAST_CHANGE, _BEYOND_PROMISE = 0.02, 1.25
# Gradients that agree less than this are taken to differ.
_SAME_DIRECTION = 0.99


def margin_gradient(task: Task) -> Tensor:
    """At the clean clouds, under draws that are the same at every call."""
    with seeded(0):
        return replace(task, needs_gradient=False).gradient(task.points, margin=True)


def repaired_gradient(task: Task, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The straight-through gradient, and at which clouds it differs from the model's own."""
    try:
        repaired = margin_gradient(straight_through(task))
    except torch.OutOfMemoryError:
        raise
    except Exception:  # The model depends on what it stops, as by changing it in place.
        repaired = gradient
    agreement = F.cosine_similarity(repaired.flatten(1), gradient.flatten(1), eps=1e-30)
    return repaired, repaired.flatten(1).any(dim=1) & (agreement < _SAME_DIRECTION)


def unsteadiness(task: Task) -> Tensor:
    """By how much each clean cloud's margin moves with its order and with chance alone."""
    return 2 * shuffled_shortfalls(task, task.points, _DRAWS).std(dim=0)


def fails_finite_differences(task: Task, budget: Budget | None, gradient: Tensor) -> Tensor:
    """Where random changes move the margin by more than ``gradient`` says that any change can.

    For a true gradient they move it far less, by about the root of the number of coordinates.
    """
    size = task.points.shape[1]
    radius = torch.full_like(task.points[:, 0, 0], _LEAST_CHANGE)
    if isinstance(budget, Ball):
        radius = radius.maximum(budget.reach(task.radius(budget), size))

    def margins(points: Tensor) -> Tensor:
        with seeded(0):
            return task.shortfall(points)

    before, promised = margins(task.points), radius * gradient.abs().sum(dim=(1, 2))
    noises = [Linf.noise(task.draws.branch(draw), size, radius) for draw in range(_DRAWS)]
    changes = torch.stack([margins(task.points + noise) - before for noise in noises])
    return (promised == 0) | (changes.square().mean(dim=0).sqrt() > _BEYOND_PROMISE * promised)


def masked_clouds(
    classifier: Classifier,
    data: Dataset,
    criterion: Criterion,
    budget: Budget | None,
    tested: Tensor,
    first: int,
) -> Tensor:
    """Which of the ``tested`` clouds fail the finite differences, with the gradient as it is.

    ``data`` starts at position ``first`` of its set.
    """
    masked = torch.zeros_like(tested)
    with frozen(classifier.model), seeded(first):
        for row in tested.nonzero()[:, 0].tolist():
            task = Task.of(classifier, data.select([row]), criterion[[row]], [first + row], 0)
            masked[row] = bool(fails_finite_differences(task, budget, margin_gradient(task)))
    return masked
