"""The loop's pure, batched steps. Each maps searches to searches, and none affects another."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ... import geometry
from .context import Context
from .rounds import Rounds
from .searches import FOOLS_ALL, Bisection, Kept, Observation, Searches, choose
from .selection import Strongest
from .stopping import AfterSteps
from .updates import Update

# A penalty's weight is bisected between zero and this multiple of its first value.
_WEIGHT_RANGE = 8


@dataclass(frozen=True)
class Loop:
    """``context`` gives the context of some searches, and ``observe`` runs the model on them."""

    context: Callable[[Searches], Context]
    observe: Callable[[Context], Observation]
    update: Update
    selection: Strongest
    stop: AfterSteps
    rounds: Rounds
    # Whether ``observe`` runs on the 16-bit kernels.
    low_precision: bool = False

    def step(self, searches: Searches) -> Searches:
        """Observe each iterate, keep it if it is the best, and move on.

        Shapes stay as they are, and only a search in 16 bits waits for the device, to confirm its
        successes. A search whose round is over changes no more, so it makes no difference when it
        is taken out.
        """
        context, is_open = self.context(searches), ~searches.is_over
        with geometry.low_precision(self.low_precision):
            seen = self.observe(context)
        candidate = Kept(searches.offsets, seen.rank, self.selection.score(seen, context))
        if self.selection.at_every_step:
            if self.low_precision:
                seen, candidate = self._confirmed(searches, seen, candidate)
            searches = self._considered(searches, candidate, is_open)
        stop_memory, is_over = self.stop(searches, candidate, seen.gap)
        update_memory, offsets = self.update(searches.update_memory, seen, context)
        searches = searches._replace(
            step=searches.step + is_open,
            spent=searches.spent + is_open,
            is_over=searches.is_over | is_over,
            is_stuck=searches.is_stuck | (seen.is_stuck & (searches.spent == 0)),
            has_own_pass=seen.has_own_pass,
            update_memory=update_memory,
            stop_memory=stop_memory,
        )
        offsets = self.context(searches).project(offsets)
        return searches._replace(offsets=choose(is_open, offsets, searches.offsets))

    def begin_round(self, searches: Searches) -> Searches:
        no = torch.zeros_like(searches.has_won)
        searches = searches._replace(step=torch.zeros_like(searches.step), has_won=no, is_over=no)
        context = self.context(searches)
        searches = searches._replace(offsets=context.project(self.rounds.first_offsets(context)))
        return searches._replace(
            update_memory=self.update.start(self.context(searches)),
            stop_memory=self.stop.start(searches),
        )

    @torch.no_grad()
    def end_round(self, searches: Searches) -> tuple[Searches, Tensor]:
        """The searches as their next round would find them, and which of them want one."""
        if not self.selection.at_every_step and self.rounds.count == 1:
            searches = searches._replace(kept=searches.kept._replace(offsets=searches.offsets))
        elif not self.selection.at_every_step:
            seen = self.observe(self.context(searches))
            candidate = Kept(searches.offsets, seen.rank, seen.loss)
            searches = self._considered(searches, candidate, searches.is_over)
        goes_on = self.rounds.wants_another(searches, self.stop.came_near(searches))
        return self.rounds.following(searches), goes_on

    def _considered(self, searches: Searches, candidate: Kept, is_open: Tensor) -> Searches:
        return searches._replace(
            kept=self.selection(searches.kept, candidate, is_open),
            has_won=searches.has_won | (is_open & (candidate.rank == FOOLS_ALL)),
        )

    def _confirmed(
        self, searches: Searches, seen: Observation, candidate: Kept
    ) -> tuple[Observation, Kept]:
        """A success that is about to be kept must hold in float32."""
        unsure = self.selection.must_confirm(searches.kept, candidate.rank, candidate.score)
        if not unsure.any():
            return seen, candidate
        with geometry.low_precision(False), torch.no_grad():
            exact = self.observe(self.context(searches.select(unsure)))
        rank, gap = (
            seen.rank.masked_scatter(unsure, exact.rank),
            seen.gap.masked_scatter(unsure, exact.gap),
        )
        return seen._replace(rank=rank, gap=gap), candidate._replace(rank=rank)


def new_searches(
    row: Tensor, budget: Tensor, radius: Tensor, like: Tensor, weight: float
) -> Searches:
    """Before their first round. ``like`` is any cloud [N, 3], and ``weight`` is the penalty's."""
    zeros, counts = torch.zeros_like(radius), torch.zeros_like(row)
    offsets, no = like.new_zeros(len(row), *like.shape), counts.bool()
    return Searches(
        row=row,
        budget=budget,
        radius=Bisection(zeros, radius, radius),
        penalty_weight=Bisection(zeros, zeros + weight, zeros + _WEIGHT_RANGE * weight),
        relaxation=zeros + 1,
        round=counts,
        spent=counts,
        kept=Kept(offsets, counts, zeros + torch.inf),
        step=counts,
        offsets=offsets,
        has_won=no,
        is_over=no,
        is_stuck=no,
        has_own_pass=budget == 0,
    )
