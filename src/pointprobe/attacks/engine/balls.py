"""The budgets of a sweep, applied to a batch in which each search has its own."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..core.budgets import Ball
from ..core.task import Task


class Balls:
    """``budgets`` for the clouds of a task. None is no budget."""

    def __init__(self, budgets: Sequence[Ball | None], task: Task) -> None:
        clean = task.points
        unbounded = torch.full_like(clean[:, 0, 0], torch.inf)
        # [budgets, B]
        self.radii = torch.stack([task.radius(b) if b else unbounded for b in budgets])
        kinds = [type(budget) if budget else None for budget in budgets]
        self._is_mixed = len(set(kinds)) > 1
        self._members = {
            kind: torch.tensor([other is kind for other in kinds]).to(clean.device)
            for kind in kinds
            if kind
        }

    def by_kind(
        self, budget: Tensor, compute: Callable[[type[Ball]], Tensor], unbounded: Tensor
    ) -> Tensor:
        """For each search, what ``compute`` gives for the kind of its ``budget``."""
        result = unbounded
        for kind, is_member in self._members.items():
            if not self._is_mixed:
                return compute(kind)
            chosen = is_member[budget].view(-1, *[1] * (result.ndim - 1))
            result = torch.where(chosen, compute(kind), result)
        return result
