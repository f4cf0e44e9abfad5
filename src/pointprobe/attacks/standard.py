"""The standard suite."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..defenses.victim import DefendedVictim
from .adding import AddPoints, Attach
from .base import Attack, Proposal, Task
from .budgets import Ball, Budget, Points
from .dropping import Detach, Saliency
from .gradient import GradientAttack
from .plus import AdvPCPlus
from .transformed import SSAttack

# In logits. Behind a random defence a bare success would not hold for the verdict's own draw.
_LEAD, _DEFENDED_LEAD = 0.2, 30.0


def _descent(steps: int, first_step: float, momentum: float, **settings: Any) -> GradientAttack:
    """``first_step`` is a share of the budget."""
    return GradientAttack(
        steps=steps,
        rounds=1,
        loss="lead",
        update="steepest",
        learning_rate=first_step * steps,
        momentum=momentum,
        decay=True,
        keep="strongest",
    ).changed(**settings)


def stages(budget: Budget, lead: float) -> list[tuple[Attack, int]]:
    """Each attack, and the rank of the wrong class that it aims at; 0 for none in particular."""
    if isinstance(budget, Points):
        # The budget only counts points, so no penalty holds these near the surface.
        free = AddPoints(
            steps=100, rounds=1, loss="lead", kappa=lead, keep="strongest", penalty_weight=None
        )
        adding = [free.changed(learning_rate=rate) for rate in (0.03, 0.1, 0.01)]
        return [(attack, 0) for attack in (*adding, Attach(), Saliency(), Detach(), AddPoints())]
    restart = _descent(40, 0.7, 0.7, random_start=True, kappa=lead)
    return [
        (_descent(10, 0.5, 0.5, kappa=lead), 0),
        (_descent(100, 0.15, 0.8, kappa=lead), 0),
        (AdvPCPlus(), 0),
        *((restart, rank) for rank in (1, 2, 3)),
        # Random views shake a search off plateaus, where the cloud's own gradient is of no use.
        (AdvPCPlus(warp=0.3), 0),
        (AdvPCPlus(warp=0.3, view_share=1, gamma=0.2, smoothing=0, cohesion=0), 0),
        (_descent(60, 1.0, 0.5, random_start=True, rounds=3, kappa=lead), 0),
        (SSAttack(), 0),
    ]


class Standard(Attack):
    """Cheap attacks first, and each later one only on the clouds that still stand."""

    name = "standard"
    budget_kinds = (Ball, Points)

    def typical_passes(self) -> float:
        return 250

    def propose(self, task: Task, budget: Any) -> list[Tensor]:
        return list(self._cascade(task, budget).points)

    def propose_all(self, task: Task, budgets: Any) -> list[Proposal]:
        return [self._cascade(task, budget) for budget in budgets]

    def _cascade(self, task: Task, budget: Budget) -> Proposal:
        is_defended = isinstance(task.victim, DefendedVictim)
        clouds, steps = list(task.points), torch.zeros_like(task.labels)
        gaps = torch.full_like(task.points[:, 0, 0], torch.inf)
        rows = torch.arange(len(clouds), device=gaps.device)
        for place, (attack, rank) in enumerate(
            stages(budget, _DEFENDED_LEAD if is_defended else _LEAD)
        ):
            part = replace(task.part(rows), seed=task.seed + place)
            if rank and task.targets is None:
                part = replace(part, targets=_wrong_class(part, rank))
            (proposal,) = attack.propose_all(part, [budget])
            steps[rows] += proposal.steps
            for row, cloud in zip(rows.split(1), proposal.points, strict=True):
                if (gap := task.shortfall(cloud[None], row)) < gaps[row]:
                    clouds[int(row)], gaps[row] = cloud, gap
            standing = rows[gaps[rows] >= 0]
            task.advance(len(rows) - len(standing))
            if not len(rows := standing):
                break
        task.advance(len(rows))
        return Proposal(clouds, steps)


@torch.no_grad()
def _wrong_class(task: Task, rank: int) -> Tensor:
    """The ``rank``-th likeliest for each clean cloud, or the last if there are too few."""
    batches = torch.arange(len(task.points), device=task.points.device).split(task.room())
    logits = torch.cat([task.logits(task.points[rows], rows) for rows in batches])
    wrong = logits.scatter(1, task.labels[:, None], -torch.inf)
    return wrong.topk(min(rank, wrong.shape[1] - 1)).indices[:, -1]
