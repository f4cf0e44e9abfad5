"""Which searches share a batch, and on which core. This changes no search's result.

Every few steps, the searches whose rounds are over leave, and new clouds take their places. The
searches of one cloud begin each round together, so that they can share passes.
"""

from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from ... import geometry
from ..core.judge import Proposal
from ..core.task import Task
from .context import Context
from .loop import Loop, new_searches
from .searches import Observation, Searches, map_tensors

# Asking which searches are over is free on the CPU. Any other device has to be waited for.
STEPS_BETWEEN_WAITS = 8


def run(loop: Loop, task: Task, radii: Tensor, weight: float, workers: int) -> list[Proposal]:
    """A proposal for each budget, whose ``radii`` are [budgets, B]. ``weight`` is the penalty's."""
    points = task.points.expand(len(radii), -1, -1, -1).clone()
    steps = torch.zeros_like(radii, dtype=torch.int64)
    stride = 1 if task.points.is_cpu else STEPS_BETWEEN_WAITS
    passes_a_cloud = 1 if task.points.is_cpu else len(radii)

    def advance(searches: Searches) -> Searches:
        # No further than the nearest end of a schedule, where a search would only idle.
        for _ in range(min(stride, loop.stop.last + 1 - int(searches.step.max()))):
            searches = loop.step(searches)
        return searches

    running: list[Searches] = []
    waiting: list[Searches] = []
    started = 0
    while running or started < len(task):
        room = workers * task.batch_size - sum(int(s.has_own_pass.sum()) for s in running)
        count = min(-(-room // passes_a_cloud), len(task) - started)
        if count > 0:
            running.append(loop.begin_round(_searches_for(task, started, count, radii, weight)))
            started += count
        shares = _shares(Searches.join(running), workers)
        searches = Searches.join(geometry.parallel_map(advance, shares))
        task.check(searches.is_stuck, searches.row)
        running = [searches]
        if not searches.is_over.any():
            continue

        over, goes_on = loop.end_round(searches.select(searches.is_over))
        searches, ended = searches.select(~searches.is_over), over.select(~goes_on)
        points[ended.budget, ended.row] += ended.kept.offsets
        steps[ended.budget, ended.row] = ended.spent
        task.advance(len(ended.row))
        ready, waiting = _ready(Searches.join([*waiting, over.select(goes_on)]), searches.row)
        running = [searches] if len(searches.row) else []
        if len(ready.row):
            running.append(loop.begin_round(ready))
    return [Proposal(*pair) for pair in zip(points, steps, strict=True)]


def _searches_for(task: Task, first: int, count: int, radii: Tensor, weight: float) -> Searches:
    places = torch.arange(first * len(radii), (first + count) * len(radii), device=radii.device)
    row, budget = places // len(radii), places % len(radii)
    return new_searches(row, budget, radii[budget, row], task.points[0], weight)


def _ready(waiting: Searches, busy_rows: Tensor) -> tuple[Searches, list[Searches]]:
    """Those whose clouds have no search still in its round, grouped by cloud; and the rest."""
    must_wait = torch.isin(waiting.row, busy_rows)
    ready = waiting.select(~must_wait)
    return ready.select(ready.row.argsort(stable=True)), [waiting.select(must_wait)]


def _shares(searches: Searches, workers: int) -> list[Searches]:
    """A run of whole clouds for each worker, with near-equal numbers of passes."""
    if workers == 1:
        return [searches]
    rows, loads = searches.row.tolist(), [0, *accumulate(searches.has_own_pass.tolist())]
    starts = [place for place, row in enumerate(rows) if place == 0 or row != rows[place - 1]]
    before = [loads[start] for start in starts]
    chosen = {bisect_left(before, loads[-1] * share / workers) for share in range(workers)}
    cuts = [starts[index] for index in sorted(chosen) if index < len(starts)]
    return [searches.select(slice(*span)) for span in pairwise([*cuts, len(rows)])]


def sharing_passes(
    observe: Callable[[Context], Observation], sees_budget: bool
) -> Callable[[Context], Observation]:
    """``observe`` for a sweep on the CPU, where searches that are alike to the bit share a pass."""

    def shared(context: Context) -> Observation:
        searches = context.searches
        states = zip(
            searches.row.tolist(),
            searches.relaxation.tolist(),
            searches.penalty_weight.value.tolist(),
            (searches.budget * sees_budget).tolist(),
            (offsets.tobytes() for offsets in searches.offsets.numpy()),
            strict=True,
        )
        firsts: dict[tuple, int] = {}
        twin = torch.tensor([firsts.setdefault(state, index) for index, state in enumerate(states)])
        is_first = twin == torch.arange(len(twin))
        seen = observe(context.of(searches.select(is_first)))
        place = (is_first.cumsum(dim=0) - 1)[twin]
        return map_tensors(lambda values: values[place], seen)._replace(has_own_pass=is_first)

    return shared
