"""Which iterate a search keeps, and when more steps cannot usefully change it."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from .searches import Searches

if TYPE_CHECKING:
    from .gradient import GradientAttack

FOOLS_ALL = 2
# Iterates on the budget's boundary differ in size only by rounding.
_TIE = 1e-4
_USEFUL = 0.02
_PATIENCE = 30


class Observation(NamedTuple):
    """What one pass shows about each search's iterate."""

    rank: Tensor  # As `Searches.kept_rank`.
    score: Tensor  # Its size, or its loss where the strongest is kept.
    gap: Tensor  # The logits by which it falls short of fooling every view.


def is_better(attack: "GradientAttack", searches: Searches, seen: Observation) -> Tensor:
    if attack.keep == "strongest":
        lower = seen.score < searches.kept_score
    else:  # The smallest failure is the clean cloud.
        lower = (seen.score < searches.kept_score * (1 - _TIE)) & (seen.rank > 0)
    lower &= seen.rank == searches.kept_rank
    return (seen.rank > searches.kept_rank) | lower


def round_is_over(attack: "GradientAttack", searches: Searches, seen: Observation) -> Tensor:
    """Note this step's progress in ``searches``, and say whose round has ended."""
    wins = seen.rank == FOOLS_ALL
    first_win = wins & ~searches.round_won
    searches.round_won = searches.round_won | wins
    progress = torch.where(searches.round_won, seen.score.where(wins, torch.inf), seen.gap)
    useful = first_win | (progress < searches.record * (1 - _USEFUL))
    searches.record = torch.where(useful, progress, searches.record)
    searches.record_step = torch.where(useful, searches.step, searches.record_step)

    over = searches.step == attack.steps
    if attack.full_schedule:
        return over
    over |= searches.step - searches.record_step >= _PATIENCE
    if attack.keep == "smallest" and attack.penalty is None:
        return over | wins
    return over | (wins & (seen.score == 0))


def wants_another_round(attack: "GradientAttack", searches: Searches) -> Tensor:
    remaining = searches.round + 1 < attack.rounds
    changes = attack.shrink_budget or (attack.penalty is not None and attack.bisect_penalty)
    if attack.full_schedule or changes:
        return remaining
    return remaining & (searches.kept_rank < FOOLS_ALL)
