"""The best cloud found so far for each of a task's, as one attack after another is tried."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ...geometry import Clouds
from ..core.budgets import Budget
from ..core.task import Task, shortfalls
from .randomised import shuffled_shortfalls
from .stages import Stage

# A success counts as lasting once it has held for this many other orders and draws.
_SHUFFLES = 8


class Cascade:
    def __init__(self, task: Task, budget: Budget, is_unsteady: bool) -> None:
        self.task, self.budget, self.is_unsteady = task, budget, is_unsteady
        self.clouds, self.steps = list(task.points), torch.zeros_like(task.positions)
        # Each cloud's shortfall as it is stored, and its largest over shuffles.
        self.gaps = torch.full_like(task.points[:, 0, 0], torch.inf)
        self.shuffled_gaps = self.gaps.clone()
        with torch.no_grad():
            self._logits = torch.cat([task.logits(*batch) for batch in task.batches(task.points)])
        self.clean_gaps = task.criterion.shortfall(self._logits)

    @property
    def stands(self) -> Tensor:
        return self.gaps >= 0

    @property
    def gained(self) -> Tensor:
        """The logits that the attacks have taken from each cloud's margin."""
        return (self.clean_gaps - self.gaps).clamp(min=0)

    def run(
        self, stages: list[Stage], task: Task, eligible: Tensor, *, lasting: bool = False
    ) -> None:
        """Try each stage on the ``eligible`` clouds that stand, through ``task``.

        With ``lasting``, a cloud stands until its success holds after a shuffle.
        """
        previous = list(task.points)
        for place, stage in enumerate(stages):
            is_open = eligible & (self.shuffled_gaps >= 0 if lasting else self.stands)
            if stage.within < math.inf:
                is_open &= self.gaps <= stage.within * self.gained
            if not len(rows := is_open.nonzero()[:, 0]):
                return
            part = replace(task.part(rows), seed=task.seed + place)
            if stage.aim:
                part = replace(
                    part, criterion=part.criterion.narrowed(self._logits[rows], stage.aim)
                )
            if stage.start != "afresh":
                part = starting_at(part, self.clouds if stage.start == "best" else previous, rows)
            (proposal,) = stage.attack.propose_all(part, [self.budget])
            self.steps[rows] += proposal.steps
            self.offer(rows, proposal.points)
            for row, cloud in zip(rows.tolist(), proposal.points, strict=True):
                previous[row] = cloud

    def offer(self, rows: Tensor, clouds: Clouds) -> Tensor:
        """Keep those of ``clouds`` that are the best so far. Returns their shortfalls."""
        part = self.task.part(rows)
        gaps = shortfalls(part, clouds)
        shuffled, is_random = gaps.clone(), part.classifier.is_random
        # A cloud that fails as it is stored needs no shuffle, unless that may be bad luck.
        if self.is_unsteady and len(tried := ((gaps < 0) | is_random).nonzero()[:, 0]):
            own = [clouds[place] for place in tried.tolist()]
            worst = shuffled_shortfalls(part.part(tried), own, _SHUFFLES).amax(dim=0)
            shuffled[tried] = worst.maximum(gaps[tried])
        if is_random:  # The verdict's draw is as unknown as any other.
            gaps = shuffled
        stood = self.stands[rows]
        lasts_better = (gaps < 0) & (shuffled < self.shuffled_gaps[rows])
        is_better = torch.where(stood, gaps < self.gaps[rows], lasts_better)
        chosen = rows[is_better]
        self.gaps[chosen], self.shuffled_gaps[chosen] = gaps[is_better], shuffled[is_better]
        for place, row in zip(is_better.nonzero()[:, 0].tolist(), chosen.tolist(), strict=True):
            self.clouds[row] = clouds[place]
        self.task.advance(int((stood & (gaps < 0)).sum()))
        return gaps


def starting_at(part: Task, clouds: list[Tensor], rows: Tensor) -> Task:
    """``part``, which holds ``rows`` of a task, set to go on from those rows of ``clouds``."""
    return replace(part, start=torch.stack([clouds[row] for row in rows.tolist()]) - part.points)
