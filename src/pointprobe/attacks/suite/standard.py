"""The standard suite."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from ...architectures.robust import Robust
from ...geometry import Clouds
from ..core.attack import Attack
from ..core.budgets import Ball, Points
from ..core.judge import Proposal
from ..core.task import Task
from ..methods.random_search import RandomSearch
from . import masking, stages
from .cascade import Cascade, starting_at
from .randomised import is_unsteady, shuffling
from .straight_through import straight_through

_TEST_QUERIES, _QUERIES = 30, 1000
# An attack without gradients shows them to mislead if it gains this many times what they did.
_OUTDONE = 1.5


class Standard(Attack):
    """The standard suite, version 2: short attacks first, longer ones on clouds near to falling.

    It is for point clouds what AutoAttack is for images (Croce and Hein 2020). Where the model's
    answer depends on chance or on the order of the points, it attacks through that. It tests the
    gradient at every cloud that stands, and goes on without it where it is masked. On a
    segmenter it has stages of its own, and every cloud gets all of them.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.Standard()
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.18)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "standard"
    budget_kinds = (Ball, Points)
    is_suite = serves_segmenters = True

    version: Literal[2] = Field(
        default=2, description="The only one that this release runs. Every run records it."
    )

    def typical_passes(self) -> float:
        return 150

    def propose(self, task: Task, budget: Any) -> Clouds:
        return self.propose_all(task, [budget])[0].points

    def propose_all(self, task: Task, budgets: Sequence[Any]) -> list[Proposal]:
        task = replace(task, needs_gradient=False)
        gradient, unsteady = masking.margin_gradient(task), is_unsteady(task)
        routes = [(task, gradient.flatten(1).any(dim=1))]
        # What runs on our own kernels throughout has nothing to repair.
        if not task.classifier.capabilities.batch_invariant:
            gradient, differs = masking.repaired_gradient(task, gradient)
            routes.insert(0, (straight_through(task), differs))

        proposals = []
        for budget in budgets:
            cascade = Cascade(task, budget, unsteady)
            for route, eligible in routes:
                _follow_gradients(cascade, route, eligible)
            masked = _test_gradients(cascade, gradient)
            _search_without_gradients(cascade, masked)
            task.advance(int(cascade.stands.sum()))
            proposals.append(Proposal(cascade.clouds, cascade.steps, masked))
        return proposals


def _follow_gradients(cascade: Cascade, task: Task, eligible: Tensor) -> None:
    classifier = task.classifier
    may_draw = classifier.is_random or classifier.defense is not None
    if task.criterion.is_graded:
        cascade.run(
            stages.point_stages(is_averaged=cascade.is_unsteady and may_draw), task, eligible
        )
        return
    averaging = stages.averaging_stages(cascade.budget)
    # Where only the order matters, a cloud that stands in its own order is not worth shuffling.
    if cascade.is_unsteady and may_draw:
        cascade.run(averaging, shuffling(task), eligible, lasting=True)
    lead = stages.LARGE_LEAD if may_draw else stages.SMALL_LEAD
    if isinstance(classifier.model, Robust):
        cascade.run(stages.density_stages(cascade.budget), task, eligible)
    cascade.run(stages.stages(cascade.budget, lead), task, eligible)
    if cascade.is_unsteady and not may_draw:
        cascade.run(averaging, shuffling(task), eligible & ~cascade.stands, lasting=True)


def _test_gradients(cascade: Cascade, gradient: Tensor) -> Tensor:
    """Which of the standing clouds have a masked gradient, by two tests.

    Finite differences contradict it, or a short random search outdoes its attacks.
    """
    masked, budget = torch.zeros_like(cascade.stands), cascade.budget
    if not (len(rows := cascade.stands.nonzero()[:, 0]) and budget.epsilon):
        return masked
    part = cascade.task.part(rows)
    clean, gained = cascade.clean_gaps[rows], cascade.gained[rows]
    floor = masking.unsteadiness(part) if cascade.is_unsteady else torch.zeros_like(clean)
    failed = masking.fails_finite_differences(part, budget, gradient[rows])
    searched = RandomSearch(queries=_TEST_QUERIES).propose(part, budget)
    gain = clean - cascade.offer(rows, searched) - floor
    masked[rows] = failed | (gain > _OUTDONE * gained + 1e-3 * clean.abs())
    return masked


def _search_without_gradients(cascade: Cascade, masked: Tensor) -> None:
    if not len(rows := (masked & cascade.stands).nonzero()[:, 0]):
        return
    part = cascade.task.part(rows)
    if isinstance(cascade.budget, Ball):
        part = starting_at(part, cascade.clouds, rows)
    cascade.offer(rows, RandomSearch(queries=_QUERIES).propose(part, cascade.budget))
