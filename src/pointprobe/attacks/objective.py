"""The passes of the model: what each iterate achieves, and the gradient of its loss."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .base import Task
from .context import Context
from .losses import LOSSES, Penalty, View, gradient_of, shortfall
from .searches import Searches
from .stopping import Observation

if TYPE_CHECKING:
    from .gradient import GradientAttack


class Objective:
    """Takes at most ``room`` clouds through the model at once."""

    def __init__(
        self,
        attack: "GradientAttack",
        task: Task,
        views: Sequence[View],
        penalty: Penalty | None,
        room: int,
    ) -> None:
        self.attack, self.task, self.views, self.room = attack, task, views, room
        self.penalty = penalty
        self.first_weight = attack.penalty_weight or (penalty.weight if penalty else 0.0)
        self.memory: dict[int, dict[Any, Tensor]] = {}
        self.relaxations = task.points.new_tensor(
            [attack.relaxation**n for n in range(attack.rounds)]
        )

    def context(self, searches: Searches) -> Context:
        return Context(self.task, searches, self.memory)

    def __call__(self, searches: Searches, points: Tensor) -> tuple[Observation, Tensor, Tensor]:
        """Searches in the same state share a pass; the last result marks those that made one."""
        twin = _first_twins(searches, points, any(view.in_context for view in self.views))
        is_own_pass = twin == torch.arange(len(twin), device=twin.device)
        parts = [
            self._evaluate(searches[part], points[part])
            for part in is_own_pass.nonzero()[:, 0].split(self.room)
        ]
        place = (is_own_pass.cumsum(dim=0) - 1)[twin]
        *seen, gradient = (torch.cat(column)[place] for column in zip(*parts, strict=True))
        return Observation(*seen), gradient, is_own_pass

    def _evaluate(self, searches: Searches, points: Tensor) -> tuple[Tensor, ...]:
        task, rows, context = self.task, searches.row, self.context(searches)
        points = points.detach().requires_grad_(torch.is_grad_enabled())
        is_hinged, (labels, targets) = self.attack.loss != "cross-entropy", task.goal(rows)
        seen, losses, gaps, gradient = [], [], [], torch.zeros_like(points)
        for view in self.views:
            if not (view.judged or points.requires_grad):
                continue
            victim = view.victim or task.victim
            shown = view.transform(points, *[context] * view.in_context).to(victim.device)
            logits = victim.logits(shown, task.indices[rows]).to(points.device)
            seen.append(logits.detach())
            goal = labels, targets if view.targeted else None
            if view.loss:
                loss = view.loss(logits, *goal, seen[0])
            else:
                kappa = self.attack.kappa if view.kappa is None else view.kappa
                loss = LOSSES[self.attack.loss](logits, *goal, kappa)
            losses.append(view.weight * loss)
            if view.judged:
                gaps.append(shortfall(seen[-1], *goal))
            if not is_hinged or losses[-1].any():  # A margin that is met has no gradient.
                own = gradient_of(losses[-1], points)
                gradient += view.weight * _of_unit_length(own) if view.normalised else own
        score, gap = torch.stack(losses).detach().sum(dim=0), torch.stack(gaps)
        fools_all = (gap < 0).all(dim=0)
        rank = (fools_all if self.attack.needs_every_view else gap[0] < 0).long() + fools_all

        if points.requires_grad:
            # Other variables than the points may rightly have none.
            if not self.views[0].in_context or self.views[0].normalised:
                needed = (gap[0] >= 0) & ((score > 0) | (not is_hinged)) & (searches.spent == 0)
                task.check_gradient(gradient, rows, needed)
            extra = self.attack.regulariser(points)
            if self.penalty:
                distance = self.penalty.distance(points, context)
                weighted = searches.weight[:, 1] * distance
                extra = weighted if extra is None else extra + weighted
                score = distance.detach() if self.attack.keep == "smallest" else score
            if extra is not None:
                gradient += gradient_of(self.relaxations[searches.failures] * extra, points)
            gradient = self.attack.steer(gradient, points.detach(), context)
        return rank, score, gap.clamp(min=0).sum(dim=0), gradient


def _of_unit_length(gradient: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(gradient, dim=(1, 2), keepdim=True, dtype=torch.float64)
    return (gradient / length.clamp(min=1e-300)).to(gradient)


def _first_twins(searches: Searches, points: Tensor, sees_budget: bool) -> Tensor:
    """For each search, the first one whose iterate and loss are the same to the bit."""
    rows = searches.row.tolist()
    if len(set(rows)) == len(rows):
        return torch.arange(len(rows), device=points.device)
    states = zip(
        rows,
        searches.failures.tolist(),
        (searches.reach * sees_budget).tolist(),
        searches.weight[:, 1].tolist(),
        (cloud.tobytes() for cloud in points.numpy(force=True)),
        strict=True,
    )
    firsts: dict[tuple, int] = {}
    twins = [firsts.setdefault(state, index) for index, state in enumerate(states)]
    return torch.tensor(twins, device=points.device)
