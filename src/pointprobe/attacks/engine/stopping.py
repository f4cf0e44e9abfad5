"""When a round ends."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .searches import FOOLS_ALL, Kept, Searches
from .selection import TIE

# A round ends after this many steps without this much progress. Chosen on the validation split.
_PATIENCE, _USEFUL = 50, 0.01
# A round came near to success if it left less than this share of its first gap.
_NEAR = 0.25


@dataclass(frozen=True)
class AfterSteps:
    """Ends a round at its step number ``last``."""

    last: int

    def start(self, searches: Searches) -> Any:
        return ()

    def __call__(self, searches: Searches, candidate: Kept, gap: Tensor) -> tuple[Any, Tensor]:
        """The new memory, and whose round is over. ``searches`` has seen ``candidate`` already."""
        return (), searches.step == self.last

    def came_near(self, searches: Searches) -> Tensor:
        """Whether a round that failed is worth repeating unchanged."""
        return torch.ones_like(searches.has_won)


class _Progress(NamedTuple):
    first_gap: Tensor
    record: Tensor  # The least gap or, after a success, the least score that was worth having.
    record_step: Tensor
    had_won: Tensor


@dataclass(frozen=True)
class WithoutProgress(AfterSteps):
    """Also ends a round that has stalled, or whose score has reached zero."""

    def start(self, searches: Searches) -> Any:
        infinite = torch.full_like(searches.relaxation, torch.inf)
        return _Progress(infinite, infinite, searches.step, searches.has_won)

    def __call__(self, searches: Searches, candidate: Kept, gap: Tensor) -> tuple[Any, Tensor]:
        first_gap, record, record_step, had_won = searches.stop_memory
        wins, step = candidate.rank == FOOLS_ALL, searches.step
        progress = torch.where(searches.has_won, candidate.score.where(wins, torch.inf), gap)
        gains = progress < record - _USEFUL * record.abs().clamp(max=1e30)
        is_useful = ((wins & ~had_won) | gains) & ~searches.is_over
        memory = _Progress(
            torch.where(step == 0, gap, first_gap),
            torch.where(is_useful, progress, record),
            torch.where(is_useful, step, record_step),
            searches.has_won,
        )
        is_spent = (step == self.last) | (step - memory.record_step >= _PATIENCE)
        return memory, is_spent | self.is_settled(searches.kept, candidate, wins)

    def is_settled(self, kept: Kept, candidate: Kept, wins: Tensor) -> Tensor:
        return wins & (candidate.score == 0)

    def came_near(self, searches: Searches) -> Tensor:
        return searches.stop_memory.record < _NEAR * searches.stop_memory.first_gap


class OnceTooLarge(WithoutProgress):
    """For the smallest iterate, where nothing pulls later ones back."""

    def is_settled(self, kept: Kept, candidate: Kept, wins: Tensor) -> Tensor:
        return (kept.rank == FOOLS_ALL) & (candidate.score >= kept.score * (1 - TIE))


class AtFirstSuccess(WithoutProgress):
    def is_settled(self, kept: Kept, candidate: Kept, wins: Tensor) -> Tensor:
        return wins
