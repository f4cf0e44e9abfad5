"""Which of its iterates a search keeps. One of higher rank always beats one of lower."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from .context import Context
from .searches import Kept, Observation, choose

# Iterates on the budget's boundary differ in size by less than this share.
TIE = 5e-3


class Strongest:
    """The iterate of least loss."""

    # Whether every iterate is a candidate, or only the one in which a round ends.
    at_every_step: ClassVar[bool] = True

    def score(self, seen: Observation, context: Context) -> Tensor:
        return seen.loss

    def is_lower(self, kept: Kept, rank: Tensor, score: Tensor) -> Tensor:
        return score < kept.score

    def is_better(self, kept: Kept, rank: Tensor, score: Tensor) -> Tensor:
        return (rank > kept.rank) | (self.is_lower(kept, rank, score) & (rank == kept.rank))

    def must_confirm(self, kept: Kept, rank: Tensor, score: Tensor) -> Tensor:
        """Where a success in low precision must be checked. One that outdoes another need not."""
        return rank > kept.rank

    def __call__(self, kept: Kept, candidate: Kept, is_open: Tensor) -> Kept:
        better = is_open & self.is_better(kept, candidate.rank, candidate.score)
        return Kept(
            choose(better, candidate.offsets, kept.offsets),
            torch.where(better, candidate.rank, kept.rank),
            torch.where(better, candidate.score, kept.score),
        )


class Last(Strongest):
    """The iterate in which a round ends, whatever it achieves; of several, the strongest."""

    at_every_step = False


class Latest(Strongest):
    """The last successful iterate, or else the clean cloud."""

    def is_lower(self, kept: Kept, rank: Tensor, score: Tensor) -> Tensor:
        return rank > 0

    def must_confirm(self, kept: Kept, rank: Tensor, score: Tensor) -> Tensor:
        return self.is_better(kept, rank, score)


@dataclass(frozen=True)
class Smallest(Latest):
    """The successful iterate of least norm, or of least penalty; or else the clean cloud."""

    by_penalty: bool = False

    def score(self, seen: Observation, context: Context) -> Tensor:
        return seen.penalty if self.by_penalty else context.size()

    def is_lower(self, kept: Kept, rank: Tensor, score: Tensor) -> Tensor:
        return (rank > 0) & (score < kept.score * (1 - TIE))
