"""What an attack is given: clouds, a criterion, and the classifier's logits."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import geometry
from ...data import Dataset
from ...errors import InputError
from ...models import Classifier
from ...models.origin import Origin
from ...randomness import Draws, cloud_random
from .budgets import Ball
from .criteria import Criterion

Logits = Callable[[Tensor], Tensor]


def _unobserved(count: int) -> None:
    pass


def _directly(logits: Logits, points: Tensor, seed: int) -> Tensor:
    return logits(points)


@dataclass(frozen=True, eq=False)
class Task:
    """Clouds of one size to attack, on the classifier's device. ``Attack.propose`` gets one.

    Attributes:
        points: The clean clouds [B, N, 3].
        criterion: The goal for each. ``labels`` and ``targets`` [B] are its own.
        positions: Each cloud's place in its data set [B], on which its random draws depend.
        batch_size: How many clouds should go through the model at once.

    Example:
        >>> import pointprobe as pp
        >>> class Descend(pp.attacks.Attack):
        ...     def propose(self, task, budget):
        ...         return task.points - budget.epsilon * task.gradient(task.points).sign()
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=2)
        >>> Descend()(model, data.points, data.labels, budget=pp.Linf(0.1)).steps
        tensor([1, 1])
    """

    points: Tensor
    criterion: Criterion
    positions: Tensor
    seed: int
    batch_size: int
    classifier: Classifier
    data: Dataset
    origin: Origin
    # Becomes true once the model has returned NaN. Reading it waits for the device.
    saw_nan: Tensor
    # Told how many pairs of a cloud and a budget have just been finished.
    advance: Callable[[int], None] = _unobserved
    # Offsets [B, N, 3] for the loop to go on from.
    start: Tensor | None = None
    # Counts each cloud's passes with a gradient [B].
    gradient_passes: Tensor | None = None
    # Whether a cloud without a gradient stops the attack.
    needs_gradient: bool = True
    # How the classifier's logits are reached: the suite shuffles, or repairs gradients.
    through: Callable[[Logits, Tensor, int], Tensor] = _directly

    @classmethod
    def of(
        cls, classifier: Classifier, data: Dataset, criterion: Criterion, positions: Any, seed: int
    ) -> "Task":
        """``data`` holds clouds of one size."""
        origin, device = classifier.origin(data), classifier.device
        promised = classifier.capabilities
        points = promised.batch_points if origin.clean.is_cpu else promised.gpu_points
        return cls(
            origin.clean,
            criterion.sized(origin.clean.shape[1]).to(device),
            torch.as_tensor(positions).to(device),
            seed,
            max(points // origin.clean.shape[1], 1),
            classifier,
            data,
            origin,
            torch.zeros((), dtype=torch.bool, device=device),
        )

    def __len__(self) -> int:
        return len(self.points)

    @property
    def labels(self) -> Tensor:
        return self.criterion.labels

    @property
    def targets(self) -> Tensor | None:
        return self.criterion.targets

    @property
    def draws(self) -> Draws:
        """Random streams for all of the clouds at once, on their device."""
        return Draws.by_position(self.seed, self.positions)

    def radius(self, budget: Ball) -> Tensor:
        """[B]: how large each cloud's offsets may be, to be in budget after rounding."""
        return budget.safe_radius(self.points, budget.limits(self.data.metres))

    def random(self, row: int, *purpose: int) -> np.random.Generator:
        """A generator for one cloud, which depends on the seed and not on the batch."""
        return cloud_random(self.seed, int(self.positions[row]), *purpose)

    def part(self, rows: Tensor) -> "Task":
        """Some of the clouds, as a task that reports no progress."""
        return replace(
            self,
            points=self.points[rows],
            criterion=self.criterion[rows],
            positions=self.positions[rows],
            data=self.data.select(rows.numpy(force=True)),
            origin=self.origin[rows],
            advance=_unobserved,
            start=None,
            gradient_passes=None,
        )

    def against(self, classifier: Classifier, criterion: Criterion | None = None) -> "Task":
        """The same clouds, for another classifier."""
        return Task.of(
            classifier, self.data, criterion or self.criterion, self.positions, self.seed
        )

    def logits(
        self, points: Tensor, rows: Any = slice(None), *, keeps_order: bool = True
    ) -> Tensor:
        """The logits [R, K] for ``points`` [R, M, 3], which are versions of the given rows.

        A segmenter gives [R, M, K]. Points keep their features, or without ``keeps_order``
        take the nearest clean point's.
        """
        origin = self.origin[rows]
        points = origin.with_features(points, keeps_order)
        logits = self.through(
            lambda x: self.classifier.attack_logits(x, origin, self.seed), points, self.seed
        )
        self.saw_nan.logical_or_(logits.isnan().any())
        if self.gradient_passes is not None and logits.requires_grad:
            self.gradient_passes[rows] += 1
        return logits

    @torch.no_grad()
    def shortfall(self, points: Tensor, rows: Tensor | None = None) -> Tensor:
        """How far, in logits, each of ``points`` is from success [R]; negative once it succeeds."""
        if self.criterion.movable is not None:
            own = slice(None) if rows is None else rows
            points = self.points[own] + self.criterion[own].confined(points - self.points[own])
        batches = self.batches(points, rows)
        return torch.cat([self.criterion[own].shortfall(self.logits(x, own)) for x, own in batches])

    @torch.enable_grad()
    def gradient(
        self, points: Tensor, rows: Tensor | None = None, *, margin: bool = False
    ) -> Tensor:
        """Of the cross-entropy loss that an attack lowers, or else of the ``margin``: [R, M, 3]."""
        gradients = []
        for x, own in self.batches(points, rows):
            x, criterion = x.detach().requires_grad_(), self.criterion[own]
            loss = criterion.margin if margin else criterion.cross_entropy_loss
            gradients.append(criterion.confined(gradient_of(loss(self.logits(x, own)), x)))
            self.check(~gradients[-1].flatten(1).any(dim=1), own)
        return torch.cat(gradients)

    def batches(
        self, points: Tensor, rows: Tensor | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        rows = torch.arange(len(points), device=points.device) if rows is None else rows
        return zip(points.split(self.batch_size), rows.split(self.batch_size), strict=True)

    def check(self, is_stuck: Tensor | None = None, rows: Tensor | None = None) -> None:
        """Name what would pass for robustness: NaN, or no gradient at the rows that are stuck."""
        if self.saw_nan:
            raise InputError(
                "the model returns NaN for an attacked cloud, so its robustness cannot be "
                "measured: does it fail on points outside the unit sphere?"
            )
        if self.needs_gradient and is_stuck is not None and is_stuck.any():
            cloud = int(self.positions[rows][is_stuck][0])
            raise InputError(
                f"the model's gradient is zero or NaN at cloud {cloud}: look for rounding, voxels, "
                "detach() or a saturated softmax, or use the attack standard, which needs none"
            )


def gradient_of(losses: Tensor, points: Tensor) -> Tensor:
    """Zero where it is missing or not finite, so that the other coordinates still move."""
    if not losses.requires_grad:
        return torch.zeros_like(points)
    try:
        (gradient,) = torch.autograd.grad(losses.sum(), points, materialize_grads=True)
    except RuntimeError as error:
        if not re.match("(the )?derivative for .* is not implemented", str(error)):
            raise
        return torch.zeros_like(points)
    return gradient.nan_to_num(0, 0, 0)


def shortfalls(task: Task, clouds: geometry.Clouds) -> Tensor:
    """``task.shortfall`` for one cloud a row, of any sizes."""
    if isinstance(clouds, Tensor):
        return task.shortfall(clouds)
    found = torch.empty_like(task.points[:, 0, 0])
    for group in geometry.indices_by_size(clouds):
        rows = torch.tensor(group, device=found.device)
        found[rows] = task.shortfall(torch.stack([clouds[row] for row in group]), rows)
    return found
