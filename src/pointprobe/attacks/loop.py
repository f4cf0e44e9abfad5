"""The one optimisation loop.

Every cloud has a search for each budget. Searches are batched only to share the model's passes: a
cloud that ends gives its place to the next, and no search affects another's result. Those of one
cloud begin each round together, so they need one pass between them until a budget parts them.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .. import geometry
from .base import Proposal, Task
from .budgets import Budget
from .losses import View
from .objective import Objective
from .searches import Cloud, Searches, bisect, deal
from .stopping import Observation, is_better, round_is_over, wants_another_round

if TYPE_CHECKING:
    from .gradient import GradientAttack

_START_NOISE = 1e-5
_BETAS = (0.9, 0.999)
# A penalty's weight is bisected between zero and this multiple of its first value.
_WEIGHT_RANGE = 8
# Points in a batch. Networks that hold every edge in memory are fastest on two clouds.
_TUNED_POINTS, _CPU_POINTS, _GPU_POINTS = 8192, 2048, 32768


class Loop:
    """One attack on one task, for any budgets; ``None`` is no budget."""

    def __init__(
        self,
        attack: "GradientAttack",
        task: Task,
        views: Sequence[View],
        budgets: Sequence[Budget | None],
    ) -> None:
        self.attack, self.task = attack, task
        self.threaded = task.victim.is_tuned and all(view.is_reentrant for view in views)
        self.is_rough = self.threaded and attack.low_precision and geometry.HAS_BFLOAT16
        foreign_points = _CPU_POINTS if task.points.is_cpu else _GPU_POINTS
        points = _TUNED_POINTS if self.threaded else foreign_points
        self.room = max(points // task.points.shape[1], 1)
        self.objective = Objective(attack, task, views, self.room)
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
        # Adam's bias corrections, from a table so that a search's step size has no batch in it.
        counts = torch.arange(1, attack.steps + 2, dtype=torch.float64)
        self.corrections = [(1 - beta**counts).to(task.points) for beta in _BETAS]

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
                going.append(Cloud(self._start(started)))
                started += 1
            hands = deal(going, workers)
            for ended in (geometry.parallel_map if self.threaded else map)(self._step, hands):
                if len(ended):
                    points[ended.budget, ended.row] = ended.kept
                    steps[ended.budget, ended.row] = ended.spent
                    task.advance(len(ended))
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
        self._constrain(searches)
        points = self.task.points[searches.row] + searches.offsets
        seen, gradient, is_own_pass = self._observe(searches, points)

        better = is_better(self.attack, searches, seen)
        searches.kept = torch.where(better[:, None, None], points, searches.kept)
        searches.kept_rank = torch.where(better, seen.rank, searches.kept_rank)
        searches.kept_score = torch.where(better, seen.score, searches.kept_score)
        over = round_is_over(self.attack, searches, seen)
        ended = over & ~wants_another_round(self.attack, searches)

        self._descend(searches, gradient)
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
            start = random.normal(0, _START_NOISE, searches.offsets.shape[1:])
            searches.offsets[index] = torch.from_numpy(start)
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

    def _constrain(self, searches: Searches) -> None:
        radius = self.radii[searches.budget, searches.row] * searches.shrinkage[:, 1]
        for kind, is_of_kind in self.kinds.items():
            inside = kind.project(searches.offsets, radius)
            chosen = is_of_kind[searches.budget, None, None]
            searches.offsets = torch.where(chosen, inside, searches.offsets)

    def _observe(self, searches: Searches, points: Tensor) -> tuple[Observation, Tensor, Tensor]:
        """What each iterate achieves, its gradient, and whether it needed a pass of its own."""
        with geometry.low_precision(self.is_rough):
            seen, gradient, is_own_pass = self.objective(searches, points)
        if self.attack.keep == "smallest" and self.attack.penalty is None:
            clean, size = self.task.points[searches.row], seen.score
            for kind, is_of_kind in self.kinds.items():
                size = torch.where(is_of_kind[searches.budget], kind.distance(points, clean), size)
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

    def _descend(self, searches: Searches, gradient: Tensor) -> None:
        # Separate multiplications and additions: fused ones round differently along a batch.
        searches.mean = _BETAS[0] * searches.mean + (1 - _BETAS[0]) * gradient
        searches.square = _BETAS[1] * searches.square + (1 - _BETAS[1]) * gradient.square()
        first, second = (table[searches.step][:, None, None] for table in self.corrections)
        direction = searches.mean / first / ((searches.square / second).sqrt() + 1e-8)
        searches.offsets = searches.offsets - self.attack.learning_rate * direction
