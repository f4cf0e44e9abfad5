"""The one optimisation loop.

Every cloud is a search of its own. Searches are batched only to share the model's passes: one
that ends gives its place to the next, and none affects another's result.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from .. import geometry
from ..errors import InputError
from .base import Proposal, Task
from .budgets import Budget
from .losses import PENALTIES, View, margin_loss, shortfall
from .searches import Searches, bisect, deal
from .stopping import Observation, is_better, round_is_over, wants_another_round

if TYPE_CHECKING:
    from .gradient import GradientAttack

_START_NOISE = 1e-5
_BETAS = (0.9, 0.999)
# A penalty's weight is bisected between zero and this multiple of its first value.
_WEIGHT_RANGE = 8
# Points in a batch. Networks that hold every edge in memory are fastest on two clouds.
_TUNED_POINTS, _CPU_POINTS, _GPU_POINTS = 8192, 2048, 32768


class _Outcome(NamedTuple):
    going: Searches
    ended: Searches


class Loop:
    """One attack on one task, for budgets of one kind in rising order (or ``[None]``)."""

    def __init__(
        self,
        attack: "GradientAttack",
        task: Task,
        views: Sequence[View],
        budgets: Sequence[Budget | None],
    ) -> None:
        self.attack, self.task, self.views = attack, task, views
        self.ball = budgets[0]
        self.penalty = PENALTIES[attack.penalty] if attack.penalty else None
        self.radii = torch.stack(  # [budgets, B]
            [
                torch.cat([budget.safe_radius(part) for part in task.points.split(64)])
                if budget
                else torch.full_like(task.points[:, 0, 0], torch.inf)
                for budget in budgets
            ]
        )
        # Adam's bias corrections, from a table so that a search's step size has no batch in it.
        counts = torch.arange(1, attack.steps + 2, dtype=torch.float64)
        self.corrections = [(1 - beta**counts).to(task.points) for beta in _BETAS]
        self.relaxations = task.points.new_tensor(
            [attack.relaxation**n for n in range(attack.rounds)]
        )

    def run(self) -> list[Proposal]:
        task = self.task
        count, size, _ = task.points.shape
        points = task.points.new_empty(len(self.radii), count, size, 3)
        steps = torch.zeros(len(self.radii), count, dtype=torch.int64)
        threaded = task.victim.is_tuned and all(view.is_reentrant for view in self.views)
        workers = geometry.worker_count() if threaded else 1
        foreign_points = _CPU_POINTS if task.points.is_cpu else _GPU_POINTS
        room = max((_TUNED_POINTS if threaded else foreign_points) // size, 1)

        going: list[Searches] = []
        started = 0
        while going or started < count:
            free = min(workers * room - sum(map(len, going)), count - started)
            if free > 0:
                going.append(self._start(range(started, started + free)))
                started += free
            hands = list(deal(going, workers * -(-sum(map(len, going)) // (workers * room))))
            outcomes = list((geometry.parallel_map if threaded else map)(self._step, hands))
            going = [outcome.going for outcome in outcomes if len(outcome.going)]
            for _, ended in outcomes:
                for index, row in enumerate(ended.row.tolist()):
                    first, stop = int(ended.first[index]), int(ended.last[index]) + 1
                    for budget in range(first, stop):
                        points[budget, row], steps[budget, row] = (
                            ended.kept[index],
                            ended.spent[index],
                        )
                    task.advance(stop - first)
        return [Proposal(*pair) for pair in zip(points, steps, strict=True)]

    def _start(self, rows: range) -> Searches:
        row = torch.tensor(rows, device=self.task.points.device)
        clean = self.task.points[rows.start : rows.stop]
        weight = self.attack.penalty_weight or (self.penalty.weight if self.penalty else 0.0)
        zeros, infinite = torch.zeros_like(row), torch.full_like(clean[:, 0, 0], torch.inf)
        return Searches(
            row=row,
            first=zeros,
            last=zeros + len(self.radii) - 1,
            spent=zeros,
            round=zeros,
            failures=zeros,
            step=zeros,
            offsets=clean,  # Set, with the moments, when a round begins.
            mean=clean,
            square=clean,
            weight=clean.new_tensor([0, weight, _WEIGHT_RANGE * weight]).expand(len(row), 3),
            shrinkage=clean.new_tensor([0, 1, 1]).expand(len(row), 3),
            kept=clean,
            kept_rank=zeros,
            kept_score=infinite,
            round_won=zeros.bool(),
            record=infinite,
            record_step=zeros,
        )

    def _step(self, hand: list[Searches]) -> _Outcome:
        """Judge each search's iterate, then move it on, begin its next round or end it."""
        searches = Searches.join(hand)
        self._begin_rounds(searches)
        searches = self._constrained(searches)
        clean = self.task.points[searches.row]
        points = clean + searches.offsets
        seen, gradient = self._observe(searches, points, clean)

        better = is_better(self.attack, searches, seen)
        searches.kept = torch.where(better[:, None, None], points, searches.kept)
        searches.kept_rank = torch.where(better, seen.rank, searches.kept_rank)
        searches.kept_score = torch.where(better, seen.score, searches.kept_score)
        over = round_is_over(self.attack, searches, seen)
        ended = over & ~wants_another_round(self.attack, searches)

        self._descend(searches, gradient)
        searches.spent = searches.spent + 1
        searches.step = torch.where(over, 0, searches.step + 1)
        searches.round = searches.round + over
        searches.failures = searches.failures + (over & (searches.kept_rank == 0))
        if self.attack.bisect_penalty:
            moved = bisect(searches.weight, up=searches.round_won)
            searches.weight = torch.where(over[:, None], moved, searches.weight)
        if self.attack.shrink_budget:
            moved = bisect(searches.shrinkage, up=~searches.round_won)
            searches.shrinkage = torch.where(over[:, None], moved, searches.shrinkage)
        return _Outcome(searches[~ended], searches[ended])

    def _begin_rounds(self, searches: Searches) -> None:
        for index in (searches.step == 0).nonzero()[:, 0].tolist():
            random = self.task.random(int(searches.row[index]), int(searches.round[index]))
            start = random.normal(0, _START_NOISE, searches.offsets.shape[1:])
            searches.offsets[index] = torch.from_numpy(start)
            searches.mean[index] = searches.square[index] = 0
            searches.round_won[index], searches.record_step[index] = False, 0
            searches.record[index] = torch.inf

    def _constrained(self, searches: Searches) -> Searches:
        """Project onto the budget. A shared search that touches its smallest budget splits."""
        if self.ball is None:
            return searches
        radius = self.radii[searches.first, searches.row] * searches.shrinkage[:, 1]
        inside = self.ball.project(searches.offsets, radius)
        splits = (searches.first < searches.last) & (inside != searches.offsets).flatten(1).any(
            dim=1
        )
        if not splits.any():
            searches.offsets = inside
            return searches
        freer = searches[splits]
        freer.first = freer.first + 1
        searches.offsets, searches.last = inside, torch.where(splits, searches.first, searches.last)
        return Searches.join([searches, self._constrained(freer)])

    def _observe(
        self, searches: Searches, points: Tensor, clean: Tensor
    ) -> tuple[Observation, Tensor]:
        task, rows = self.task, searches.row
        points = points.detach().requires_grad_()
        losses, gaps, gradient = [], [], torch.zeros_like(points)
        for view in self.views:
            logits = task.logits(view.transform(points), rows)
            goal = (
                task.labels[rows],
                task.targets[rows] if task.targets is not None and view.targeted else None,
            )
            losses.append(view.weight * margin_loss(logits, *goal, self.attack.kappa))
            gaps.append(shortfall(logits.detach(), *goal))
            if losses[-1].any():  # A margin that is met has no gradient.
                gradient += _gradient(losses[-1], points)
        loss, gap = torch.stack(losses).detach().sum(dim=0), torch.stack(gaps)
        self._check_gradient(searches, gradient, (gap[0] >= 0) & (loss > 0))

        size = None if self.ball is None else self.ball.distance(points.detach(), clean)
        extra = self.attack.regulariser(points)
        if self.penalty:
            distance = self.penalty.distance(points, clean)
            size, weighted = distance.detach(), searches.weight[:, 1] * distance
            extra = weighted if extra is None else extra + weighted
        if extra is not None:
            relaxed = self.relaxations[searches.failures]
            gradient += _gradient(relaxed * extra, points)

        rank = (gap[0] < 0).long() + (gap < 0).all(dim=0)
        score = loss if self.attack.keep == "strongest" or size is None else size
        return Observation(rank, score, gap.clamp(min=0).sum(dim=0)), gradient

    def _check_gradient(self, searches: Searches, gradient: Tensor, needed: Tensor) -> None:
        """A search that cannot start would pass for a robust cloud."""
        stuck = needed & (searches.spent == 0) & ~gradient.flatten(1).any(dim=1)
        if stuck.any():
            cloud = int(self.task.indices[searches.row[stuck][0]])
            raise InputError(
                f"the model's gradient is zero or NaN at cloud {cloud}, so {self.attack.label} "
                "cannot test it: look for rounding, voxels, detach() or a saturated softmax"
            )

    def _descend(self, searches: Searches, gradient: Tensor) -> None:
        # Separate multiplications and additions: fused ones round differently along a batch.
        searches.mean = _BETAS[0] * searches.mean + (1 - _BETAS[0]) * gradient
        searches.square = _BETAS[1] * searches.square + (1 - _BETAS[1]) * gradient.square()
        first, second = (table[searches.step][:, None, None] for table in self.corrections)
        direction = searches.mean / first / ((searches.square / second).sqrt() + 1e-8)
        searches.offsets = searches.offsets - self.attack.learning_rate * direction


def _gradient(losses: Tensor, points: Tensor) -> Tensor:
    """Zero where it is missing or not finite, so that the other coordinates still move."""
    if not losses.requires_grad:
        return torch.zeros_like(points)
    (gradient,) = torch.autograd.grad(losses.sum(), points, materialize_grads=True)
    return gradient.nan_to_num(0, 0, 0)
