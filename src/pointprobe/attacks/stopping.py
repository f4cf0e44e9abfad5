"""Which iterate a search keeps, and when more steps cannot usefully change it."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from .searches import Searches

if TYPE_CHECKING:
    from .gradient import GradientAttack

FOOLS_ALL = 2
# Iterates on the budget's boundary differ in size by less than this share.
_TIE = 5e-3
# A round ends after this many steps without this much progress. Chosen on the validation split.
_PATIENCE, _USEFUL = 50, 0.01
# A failed round is repeated unchanged only if it left less than this share of the first gap.
_NEAR = 0.25


class Observation(NamedTuple):
    """What one pass shows about each search's iterate."""

    rank: Tensor  # As `Searches.kept_rank`.
    score: Tensor  # Its size, or its loss where the strongest is kept.
    gap: Tensor  # The logits by which it falls short of fooling every view.


def is_better(attack: "GradientAttack", searches: Searches, seen: Observation) -> Tensor:
    if attack.keep == "last":
        return torch.zeros_like(searches.round_won)
    if attack.keep == "latest":
        lower = seen.rank > 0
    elif attack.keep == "strongest":
        lower = seen.score < searches.kept_score
    else:  # The smallest failure is the clean cloud.
        lower = (seen.score < searches.kept_score * (1 - _TIE)) & (seen.rank > 0)
    lower &= seen.rank == searches.kept_rank
    return (seen.rank > searches.kept_rank) | lower


def round_is_over(attack: "GradientAttack", searches: Searches, seen: Observation) -> Tensor:
    """Note this step's progress in ``searches``, and say whose round has ended."""
    if attack.keep == "last":  # Nothing is chosen, so the last step needs no look.
        return searches.step == attack.steps - 1
    searches.first_gap = torch.where(searches.spent == 0, seen.gap, searches.first_gap)
    wins = seen.rank == FOOLS_ALL
    first_win = wins & ~searches.round_won
    searches.round_won = searches.round_won | wins
    progress = torch.where(searches.round_won, seen.score.where(wins, torch.inf), seen.gap)
    useful = first_win | (
        progress < searches.record - _USEFUL * searches.record.abs().clamp(max=1e30)
    )
    searches.record = torch.where(useful, progress, searches.record)
    searches.record_step = torch.where(useful, searches.step, searches.record_step)

    over = searches.step == attack.steps
    if attack.full_schedule or attack.keep == "latest":
        return over
    over |= searches.step - searches.record_step >= _PATIENCE
    if not _only_grows(attack):
        return over | (wins & (seen.score == 0))
    if attack.shrink_budget:
        return over | wins
    has_grown_past_kept = seen.score >= searches.kept_score * (1 - _TIE)
    return over | ((searches.kept_rank == FOOLS_ALL) & has_grown_past_kept)


def wants_another_round(attack: "GradientAttack", searches: Searches) -> Tensor:
    remaining = searches.round + 1 < (1 if attack.keep == "last" else attack.rounds)
    bisects = attack.shrink_budget or (attack.is_penalised and attack.bisect_penalty)
    if attack.full_schedule or bisects:
        return remaining
    # A round that differs only by its tiny random start ends much as the last one did.
    differs = (searches.kept_rank == 0) & (attack.relaxation < 1) | attack.random_start
    came_near = searches.record < _NEAR * searches.first_gap
    fooled = searches.kept_rank == FOOLS_ALL
    return remaining & torch.where(fooled, _only_grows(attack), differs | came_near)


def _only_grows(attack: "GradientAttack") -> bool:
    """Whether the smallest iterate is wanted, and nothing pulls later ones back."""
    return attack.keep == "smallest" and not attack.is_penalised
