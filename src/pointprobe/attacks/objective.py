"""The passes of the model: what each iterate achieves, and the gradient of its loss."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..errors import InputError
from .base import Task
from .losses import PENALTIES, View, cross_entropy_loss, margin_loss, shortfall
from .searches import Searches
from .stopping import Observation

if TYPE_CHECKING:
    from .gradient import GradientAttack


class Objective:
    """Takes at most ``room`` clouds through the model at once."""

    def __init__(
        self, attack: "GradientAttack", task: Task, views: Sequence[View], room: int
    ) -> None:
        self.attack, self.task, self.views, self.room = attack, task, views, room
        self.penalty = PENALTIES[attack.penalty] if attack.penalty else None
        self.first_weight = attack.penalty_weight or (self.penalty.weight if self.penalty else 0.0)
        self.relaxations = task.points.new_tensor(
            [attack.relaxation**n for n in range(attack.rounds)]
        )

    def __call__(self, searches: Searches, points: Tensor) -> tuple[Observation, Tensor, Tensor]:
        """Searches in the same state share a pass; the last result marks those that made one."""
        twin = _first_twins(searches, points)
        is_own_pass = twin == torch.arange(len(twin), device=twin.device)
        parts = [
            self._evaluate(searches[part], points[part])
            for part in is_own_pass.nonzero()[:, 0].split(self.room)
        ]
        place = (is_own_pass.cumsum(dim=0) - 1)[twin]
        *seen, gradient = (torch.cat(column)[place] for column in zip(*parts, strict=True))
        return Observation(*seen), gradient, is_own_pass

    def _evaluate(self, searches: Searches, points: Tensor) -> tuple[Tensor, ...]:
        task, rows = self.task, searches.row
        points = points.detach().requires_grad_(torch.is_grad_enabled())
        is_margin = self.attack.loss == "margin"
        losses, gaps, gradient = [], [], torch.zeros_like(points)
        for view in self.views:
            kappa = self.attack.kappa if view.kappa is None else view.kappa
            logits = task.logits(view.transform(points), rows)
            goal = (
                task.labels[rows],
                task.targets[rows] if task.targets is not None and view.targeted else None,
            )
            loss = (
                margin_loss(logits, *goal, kappa)
                if is_margin
                else cross_entropy_loss(logits, *goal)
            )
            losses.append(view.weight * loss)
            gaps.append(shortfall(logits.detach(), *goal))
            if not is_margin or losses[-1].any():  # A margin that is met has no gradient.
                gradient += _gradient(losses[-1], points)
        score, gap = torch.stack(losses).detach().sum(dim=0), torch.stack(gaps)
        fools_all = (gap < 0).all(dim=0)
        rank = (fools_all if self.attack.needs_every_view else gap[0] < 0).long() + fools_all

        if points.requires_grad:
            self._check_gradient(
                searches, gradient, (gap[0] >= 0) & ((score > 0) | (not is_margin))
            )
            extra = self.attack.regulariser(points)
            if self.penalty:
                distance = self.penalty.distance(points, task.points[rows])
                weighted = searches.weight[:, 1] * distance
                extra = weighted if extra is None else extra + weighted
                score = distance.detach() if self.attack.keep == "smallest" else score
            if extra is not None:
                gradient += _gradient(self.relaxations[searches.failures] * extra, points)
        return rank, score, gap.clamp(min=0).sum(dim=0), gradient

    def _check_gradient(self, searches: Searches, gradient: Tensor, needed: Tensor) -> None:
        """A search that cannot start would pass for a robust cloud."""
        stuck = needed & (searches.spent == 0) & ~gradient.flatten(1).any(dim=1)
        if stuck.any():
            cloud = self.task.victim.first + int(self.task.indices[searches.row[stuck][0]])
            raise InputError(
                f"the model's gradient is zero or NaN at cloud {cloud}, so {self.attack.label} "
                "cannot test it: look for rounding, voxels, detach() or a saturated softmax"
            )


def _first_twins(searches: Searches, points: Tensor) -> Tensor:
    """For each search, the first one whose iterate and loss are the same to the bit."""
    rows = searches.row.tolist()
    if len(set(rows)) == len(rows):
        return torch.arange(len(rows), device=points.device)
    states = zip(
        rows,
        searches.failures.tolist(),
        searches.weight[:, 1].tolist(),
        (cloud.tobytes() for cloud in points.numpy(force=True)),
        strict=True,
    )
    firsts: dict[tuple, int] = {}
    twins = [firsts.setdefault(state, index) for index, state in enumerate(states)]
    return torch.tensor(twins, device=points.device)


def _gradient(losses: Tensor, points: Tensor) -> Tensor:
    """Zero where it is missing or not finite, so that the other coordinates still move."""
    if not losses.requires_grad:
        return torch.zeros_like(points)
    (gradient,) = torch.autograd.grad(losses.sum(), points, materialize_grads=True)
    return gradient.nan_to_num(0, 0, 0)
