"""An attack on a faster equivalent must end as an attack on the model itself would."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .budgets import Budget
from .judge import Proposal
from .task import Task, shortfalls

Propose = Callable[[Task, Sequence[Budget | None]], list[Proposal]]


def confirmed(propose: Propose, task: Task, budgets: Sequence[Budget | None]) -> list[Proposal]:
    """Where the equivalent fails, or is fooled and the model is not, the model is attacked."""
    classifier = task.classifier
    if classifier.equivalent is None:
        return propose(task, budgets)
    as_written = task.against(classifier.changed(equivalent=None))
    try:
        proposals = propose(task, budgets)
    except Exception:  # If the fault is the model's or the attack's, it comes again.
        return propose(replace(as_written, advance=task.advance), budgets)
    if classifier.is_random or classifier.defense is not None:
        return proposals  # Any two passes may differ.
    for place, budget in enumerate(budgets):
        if len(rows := _false_successes(task, as_written, proposals[place])):
            (again,) = propose(as_written.part(rows), [budget])
            proposals[place] = _with_rows(proposals[place], rows.tolist(), again)
    return proposals


def _false_successes(task: Task, as_written: Task, proposal: Proposal) -> Tensor:
    (rows,) = (shortfalls(task, proposal.points) < 0).nonzero(as_tuple=True)
    clouds = [proposal.points[row] for row in rows.tolist()]
    return rows[shortfalls(as_written.part(rows), clouds) >= 0] if clouds else rows


def _with_rows(proposal: Proposal, rows: list[int], again: Proposal) -> Proposal:
    clouds, steps = list(proposal.points), proposal.steps.clone()
    for row, cloud in zip(rows, again.points, strict=True):
        clouds[row] = cloud
    steps[rows] += again.steps
    masked = proposal.masked
    if masked is not None and again.masked is not None:
        masked = masked.index_put((torch.tensor(rows),), again.masked)
    return Proposal(clouds, steps, masked)
