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
# The scale of the finite differences, where the budget has none.
_PROBE = Linf(0.02)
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


def fails_finite_differences(
    task: Task, budget: Budget | None, gradient: Tensor, floor: Tensor
) -> Tensor:
    """Where random changes move the margin by more than ``gradient`` says that any change can.

    For a true gradient they move it far less, by about the root of the number of coordinates.
    ``floor`` is the ``unsteadiness``.
    """
    ball = budget if isinstance(budget, Ball) else _PROBE
    radius, before = ball.safe_radius(task.points), task.shortfall(task.points)
    promised = radius * (gradient * ball.steepest(gradient)).sum(dim=(1, 2))
    noises = [ball.noise(task.draws.branch(n), task.points.shape[1], radius) for n in range(_DRAWS)]
    changes = torch.stack([task.shortfall(task.points + noise) - before for noise in noises])
    observed = changes.square().mean(dim=0).sqrt() - floor
    return (radius > 0) & ((promised == 0) | (observed > promised))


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
            gradient, floor = margin_gradient(task), unsteadiness(task)
            masked[row] = bool(fails_finite_differences(task, budget, gradient, floor))
    return masked
