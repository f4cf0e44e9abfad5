"""The one optimisation loop.

Every cloud has a search for each budget. Searches are batched only to share the model's passes: a
cloud that ends gives its place to the next, and no search affects another's result. Those of one
cloud begin each round together, so they need one pass between them until a budget parts them.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .. import geometry
from .base import Proposal, Task
from .budgets import Ball
from .losses import Penalty, View
from .objective import Objective
from .searches import Cloud, Searches, bisect, deal
from .stopping import Observation, is_better, round_is_over, wants_another_round
from .updates import Adam, Normalised, Steepest

if TYPE_CHECKING:
    from .gradient import GradientAttack

_START_NOISE = 1e-5
# A penalty's weight is bisected between zero and this multiple of its first value.
_WEIGHT_RANGE = 8


class Loop:
    """One attack on one task, for any budgets; ``None`` is no budget."""

    def __init__(
        self,
        attack: "GradientAttack",
        task: Task,
        views: Sequence[View],
        budgets: Sequence[Ball | None],
        penalty: Penalty | None,
    ) -> None:
        self.attack, self.task, self.budgets = attack, task, budgets
        self.threaded = task.victim.is_tuned and all(view.is_reentrant for view in views)
        self.is_rough = self.threaded and attack.low_precision and geometry.HAS_BFLOAT16
        self.room = task.room(tuned=self.threaded)
        self.objective = Objective(attack, task, views, penalty, self.room)
        self.kinds = {
            kind: torch.tensor([type(other) is kind for other in budgets]).to(task.points.device)
            for kind in {type(budget) for budget in budgets if budget}
        }
        self.radii = torch.stack(  # [budgets, B]
            [
                torch.cat([budget.safe_radius(part) for part in task.points.split(64)])
                if budget
                else torch.full_like(task.points[:, 0, 0], torch.inf)
                for budget in budgets
            ]
        )
        self.reaches = task.points.new_tensor(
            [budget.reach(task.points.shape[1]) if budget else 0 for budget in budgets]
        )
        self.update: Callable[[Searches, Tensor], Tensor] = {
            "adam": Adam(attack, task.points),
            "steepest": Steepest(attack, self._across),
            "normalised": Normalised(attack),
        }[attack.update]  # type: ignore[assignment]

    def run(self) -> list[Proposal]:
        task = self.task
        count, size, _ = task.points.shape
        points = task.points.new_empty(len(self.radii), count, size, 3)
        steps = task.labels.new_zeros(len(self.radii), count)
        workers = geometry.worker_count() if self.threaded else 1

        going: list[Cloud] = []
        started = 0
        while going or started < count:
            while started < count and sum(cloud.passes for cloud in going) < workers * self.room:
                going.append(Cloud(started, self._start(started)))
                started += 1
            hands = deal(going, workers)
            for ended in (geometry.parallel_map if self.threaded else map)(self._step, hands):
                if len(ended):
                    points[ended.budget, ended.row] = ended.kept
                    steps[ended.budget, ended.row] = ended.spent
                    task.advance(len(ended))
            for cloud in going:
                if not len(cloud.moving):
                    self.objective.memory.pop(cloud.row, None)
            going = [cloud for cloud in going if len(cloud.moving)]
        return [Proposal(*pair) for pair in zip(points, steps, strict=True)]

    def _start(self, row: int) -> Searches:
        budget = torch.arange(len(self.radii), device=self.task.points.device)
        clean = self.task.points[row].expand(len(budget), -1, -1)
        weight = self.objective.first_weight
        zeros, infinite = torch.zeros_like(budget), torch.full_like(clean[:, 0, 0], torch.inf)
        return Searches(
            row=zeros + row,
            budget=budget,
            radius=self.radii[:, row],
            reach=self.reaches,
            spent=zeros,
            round=zeros,
            failures=zeros,
            step=zeros,
            offsets=clean,  # Set, with the moments, when a round begins.
            mean=clean,
            square=clean,
            weight=clean.new_tensor([0, weight, _WEIGHT_RANGE * weight]).expand(len(budget), 3),
            shrinkage=clean.new_tensor([0, 1, 1]).expand(len(budget), 3),
            kept=clean,
            kept_rank=zeros,
            kept_score=infinite,
            first_gap=infinite,
            round_won=zeros.bool(),
            record=infinite,
            record_step=zeros,
        )

    def _step(self, hand: list[Cloud]) -> Searches:
        """Judge each search's iterate, then move it on or end its round. Returns those ended."""
        searches = Searches.join([cloud.moving for cloud in hand])
        self._begin_rounds(searches)
        is_free = self.attack.projection == "forward"
        free = searches.offsets.detach().requires_grad_(is_free)
        inside = self._projected(searches, free)
        points = self.task.points[searches.row] + inside.detach()
        seen, gradient, is_own_pass = self._observe(searches, points)
        if not is_free:
            searches.offsets = inside
        elif inside is not free:
            (gradient,) = torch.autograd.grad(inside, free, gradient)

        better = is_better(self.attack, searches, seen)
        searches.kept = torch.where(better[:, None, None], points, searches.kept)
        searches.kept_rank = torch.where(better, seen.rank, searches.kept_rank)
        searches.kept_score = torch.where(better, seen.score, searches.kept_score)
        over = round_is_over(self.attack, searches, seen)
        ended = over & ~wants_another_round(self.attack, searches)

        move = self.update(searches, gradient)
        if self.attack.decay:
            move = move * (1 - searches.step / self.attack.steps)[:, None, None]
        searches.offsets = searches.offsets - move
        if self.attack.keep == "last" and over.any():
            inside = self._projected(searches, searches.offsets)
            searches.kept = self.task.points[searches.row] + inside
        searches.spent = searches.spent + 1
        searches.step = searches.step + 1
        if over.any():
            self._end_rounds(searches, over)
        start = 0
        for cloud in hand:
            own = slice(start, start := start + len(cloud.moving))
            cloud.update(searches[own], over[own], ended[own], is_own_pass[own])
        return searches[ended]

    def _begin_rounds(self, searches: Searches) -> None:
        for index in (searches.step == 0).nonzero()[:, 0].tolist():
            random = self.task.random(int(searches.row[index]), int(searches.round[index]))
            budget, size = self.budgets[int(searches.budget[index])], searches.offsets.shape[1]
            searches.offsets[index] = (
                budget.noise(size, random)
                if budget and self.attack.random_start
                else torch.from_numpy(random.normal(0, _START_NOISE, (size, 3)))
            )
            if self.task.start is not None:
                searches.offsets[index] = self.task.start[searches.row[index]]
            searches.mean[index] = searches.square[index] = 0
            searches.round_won[index], searches.record_step[index] = False, 0
            searches.record[index] = torch.inf

    def _end_rounds(self, searches: Searches, over: Tensor) -> None:
        searches.step = torch.where(over, 0, searches.step)
        searches.round = searches.round + over
        searches.failures = searches.failures + (over & (searches.kept_rank == 0))
        if self.attack.bisect_penalty:
            moved = bisect(searches.weight, up=searches.round_won)
            searches.weight = torch.where(over[:, None], moved, searches.weight)
        if self.attack.shrink_budget:
            moved = bisect(searches.shrinkage, up=~searches.round_won)
            searches.shrinkage = torch.where(over[:, None], moved, searches.shrinkage)

    def _by_kind(
        self, searches: Searches, compute: Callable[[type[Ball]], Tensor], otherwise: Tensor
    ) -> Tensor:
        """For each search, what ``compute`` gives for the kind of its budget."""
        for kind, is_of_kind in self.kinds.items():
            chosen = is_of_kind[searches.budget].view(-1, *[1] * (otherwise.ndim - 1))
            otherwise = torch.where(chosen, compute(kind), otherwise)
        return otherwise

    def _radius(self, searches: Searches) -> Tensor:
        return searches.radius * searches.shrinkage[:, 1]

    def _projected(self, searches: Searches, offsets: Tensor) -> Tensor:
        radius = self._radius(searches)
        offsets = self.attack.confine(offsets, self.objective.context(searches))
        return self._by_kind(searches, lambda kind: kind.project(offsets, radius), offsets)

    def _across(self, searches: Searches, gradient: Tensor) -> Tensor:
        """The steepest step that is as long as the budget."""
        direction = self._by_kind(searches, lambda kind: kind.steepest(gradient), gradient)
        return self._radius(searches)[:, None, None] * direction

    def _observe(self, searches: Searches, points: Tensor) -> tuple[Observation, Tensor, Tensor]:
        """What each iterate achieves, its gradient, and whether it needed a pass of its own."""
        with geometry.low_precision(self.is_rough):
            seen, gradient, is_own_pass = self.objective(searches, points)
        by_budget = not self.attack.is_penalised or self.attack.smallest_by == "budget"
        if self.attack.keep == "smallest" and by_budget:
            clean = self.task.points[searches.row]
            size = self._by_kind(searches, lambda kind: kind.distance(points, clean), seen.score)
            seen = seen._replace(score=size)
        if self.is_rough:
            # A success that is about to be kept must hold in float32, unless it outdoes one.
            unsure = is_better(self.attack, searches, seen) & (seen.rank > 0)
            if self.attack.keep == "strongest":
                unsure &= seen.rank > searches.kept_rank
            if unsure.any():
                with geometry.low_precision(False), torch.no_grad():
                    exact = self.objective(searches[unsure], points[unsure])[0]
                seen.rank[unsure], seen.gap[unsure] = exact.rank, exact.gap
        return seen, gradient, is_own_pass
