"""How a round begins, and what the next one changes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .context import Context
from .searches import FOOLS_ALL, Searches

_START_NOISE = 1e-5


@dataclass(frozen=True)
class Rounds:
    """Up to ``count`` rounds, each from near the clean cloud or from anywhere in the budget."""

    count: int = 1
    random_start: bool = False
    bisect_penalty: bool = False
    shrink_budget: bool = False
    relaxation: float = 1.0
    # Whether to run every round, and whether to run another after a success.
    always: bool = False
    after_success: bool = False
    # Whether the penalty's weight has no upper end, and doubles until a round fails.
    doubles_penalty: bool = False

    def first_offsets(self, context: Context) -> Tensor:
        if context.task.start is not None:
            return context.task.start[context.rows]
        if self.random_start:
            return context.noise()
        return _START_NOISE * context.draws.normal(*context.offsets.shape[1:])

    def wants_another(self, searches: Searches, came_near: Tensor) -> Tensor:
        remains = searches.round + 1 < self.count
        if self.always or self.bisect_penalty or self.shrink_budget:
            return remains
        # A round that differs only by its tiny random start ends much as the last one did.
        differs = (searches.kept.rank == 0) & (self.relaxation < 1) | self.random_start
        has_succeeded = searches.kept.rank == FOOLS_ALL
        return remains & torch.where(has_succeeded, self.after_success, differs | came_near)

    def following(self, searches: Searches) -> Searches:
        """With the weights and radii of the next round."""
        weight, radius = searches.penalty_weight, searches.radius
        if self.doubles_penalty:
            weight = weight._replace(high=weight.high.masked_fill(searches.round == 0, torch.inf))
        return searches._replace(
            round=searches.round + 1,
            relaxation=searches.relaxation
            * torch.where(searches.kept.rank == 0, self.relaxation, 1),
            penalty_weight=weight.moved(up=searches.has_won) if self.bisect_penalty else weight,
            radius=radius.moved(up=~searches.has_won) if self.shrink_budget else radius,
        )
