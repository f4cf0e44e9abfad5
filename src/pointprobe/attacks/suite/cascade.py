"""The best cloud found so far for each of a task's, as one attack after another is tried."""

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

    @property
    def stands(self) -> Tensor:
        return self.gaps >= 0

    def run(
        self, stages: list[Stage], task: Task, eligible: Tensor, *, lasting: bool = False
    ) -> None:
        """Try each stage on the ``eligible`` clouds that stand, through ``task``.

        With ``lasting``, a cloud stands until its success holds after a shuffle.
        """
        for place, (attack, aim) in enumerate(stages):
            is_open = self.shuffled_gaps >= 0 if lasting else self.stands
            if not len(rows := (eligible & is_open).nonzero()[:, 0]):
                return
            part = replace(task.part(rows), seed=task.seed + place)
            if aim:
                with torch.no_grad():
                    logits = torch.cat([part.logits(*batch) for batch in part.batches(part.points)])
                part = replace(part, criterion=part.criterion.narrowed(logits, aim))
            (proposal,) = attack.propose_all(part, [self.budget])
            self.steps[rows] += proposal.steps
            self.offer(rows, proposal.points)

    def offer(self, rows: Tensor, clouds: Clouds) -> Tensor:
        """Keep those of ``clouds`` that are the best so far. Returns their shortfalls."""
        part = self.task.part(rows)
        gaps = shuffled = shortfalls(part, clouds)
        if self.is_unsteady:
            shuffled = shuffled_shortfalls(part, clouds, _SHUFFLES).amax(dim=0).maximum(gaps)
        if part.classifier.is_random:  # The verdict's draw is as unknown as any other.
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
