"""What the searches share: the best cloud so far, masked gradients, and random models."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ...geometry import Clouds
from ..core.attack import Attack
from ..core.budgets import Budget
from ..core.criteria import Untargeted
from ..core.judge import Proposal
from ..core.task import Task
from ..suite import masking
from ..suite.randomised import shuffled_shortfalls
from ..suite.straight_through import straight_through

Search = Callable[[Task, Any], Proposal]

# Against a random model: the most searches, and the draws of which most must be fooled.
_ATTEMPTS, _DRAWS = 4, 7


class _Clearly(Untargeted):
    """A wrong class must lead by ``lead`` [B] logits."""

    def __init__(self, labels: Tensor, lead: Tensor) -> None:
        super().__init__(labels)
        self.lead = lead

    def margin(self, logits: Tensor) -> Tensor:
        return super().margin(logits) + self.lead


class Records:
    """For each cloud of a task, the smallest version so far that the model gets wrong."""

    def __init__(self, task: Task, budget: Budget) -> None:
        self.task, self.budget = task, budget
        self.is_random = task.classifier.is_random or task.classifier.defense is not None
        self.clouds, self.steps = list(task.points), torch.zeros_like(task.positions)
        self.masked = torch.zeros_like(self.steps).bool()
        self.sizes = torch.full_like(task.points[:, 0, 0], torch.inf)
        self.sizes[_is_wrong(task, task.points)] = 0

    def offer(self, rows: Tensor, found: Proposal, *, lasting: bool = True) -> Tensor:
        """Keep those that are smaller, and say which fool the model.

        With ``lasting``, a cloud fools a random model only if it does so in most draws.
        """
        part = self.task.part(rows)
        self.steps[rows] += found.steps
        fools = _is_wrong(part, found.points)
        if self.is_random and lasting:
            fools &= shuffled_shortfalls(part, found.points, _DRAWS).sort(dim=0)[0][_DRAWS // 2] < 0
        for place in fools.nonzero()[:, 0].tolist():
            row, cloud = int(rows[place]), found.points[place]
            size = self.budget.distance(cloud[None], part.points[place][None])[0]
            if size < self.sizes[row]:
                self.clouds[row], self.sizes[row] = cloud, size
        return fools


def _is_wrong(task: Task, clouds: Clouds) -> Tensor:
    return task.classifier.predict(clouds, task.data, task.seed).to(task.labels) != task.labels


class Smallest(Attack):
    """Gives each cloud the smallest change within the budget that it finds to fool the model.

    A cloud stays as it is if it is wrong already, or if nothing is found. ``masked`` marks the
    clouds whose gradient fails the suite's test, where a far smaller change may exist.
    """

    finds_smallest = True

    def search(self, task: Task, budget: Any) -> Proposal:
        """For clouds that the model gets right."""
        raise NotImplementedError

    def searches(self) -> list[Search]:
        """Each is run on every cloud, and the smallest success of any is kept."""
        return [self.search]

    def finish(self, records: Records) -> None:
        """Any further work, once every cloud has had its search."""

    def propose(self, task: Task, budget: Any) -> Clouds:
        return self.propose_all(task, [budget])[0].points

    def propose_all(self, task: Task, budgets: Sequence[Any]) -> list[Proposal]:
        return [self._propose(replace(task, needs_gradient=False), budget) for budget in budgets]

    def _propose(self, task: Task, budget: Budget) -> Proposal:
        records = Records(task, budget)
        is_right = records.sizes > 0
        routes = [(task, is_right)]
        # What runs on our own kernels throughout has a true gradient.
        if not task.classifier.capabilities.batch_invariant:
            own = masking.margin_gradient(task)
            gradient, differs = masking.repaired_gradient(task, own)
            records.masked = is_right & masking.fails_finite_differences(task, None, gradient)
            routes = [
                (straight_through(task), is_right & differs),
                (task, is_right & own.flatten(1).any(dim=1)),
            ]
        for (route, eligible), search in product(routes, self.searches()):
            _search_until_it_lasts(search, records, route, eligible.nonzero()[:, 0])
        self.finish(records)
        task.advance(len(task))
        return Proposal(records.clouds, records.steps, records.masked)


def _search_until_it_lasts(search: Search, records: Records, task: Task, rows: Tensor) -> None:
    """The smallest iterate only just fools one draw, so a random model needs a lead."""
    if not len(rows):
        return
    if not records.is_random:
        records.offer(rows, search(task.part(rows), records.budget))
        return
    lead = masking.unsteadiness(task.part(rows))
    for attempt in range(_ATTEMPTS):
        part = task.part(rows)
        part = replace(part, criterion=_Clearly(part.labels, lead), seed=task.seed + attempt)
        found = search(part, records.budget)
        is_changed = [not a.equal(b) for a, b in zip(found.points, part.points, strict=True)]
        again = ~records.offer(rows, found) & torch.tensor(is_changed, device=rows.device)
        if not again.any():
            return
        gaps = shuffled_shortfalls(task.part(rows), found.points, _DRAWS).amax(dim=0)
        rows, lead = rows[again], (lead + gaps.clamp(min=0)).maximum(1.5 * lead)[again]
