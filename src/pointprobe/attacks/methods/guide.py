"""A second classifier whose gradient an attack follows, though its classes are numbered apart."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...data import Dataset
from ...data.classes import positions_of
from ...models import Classifier, load_model
from ...models.classes import matched_classes
from ...models.modes import frozen
from ...models.probing import as_classifier
from ..core.criteria import Criterion
from ..core.task import Task
from ..engine.context import Context
from ..engine.views import View

Surrogate = str | Path | Callable[..., Any]

# A guide recognises a clean cloud if it ranks at most this many classes above the label.
_RIVALS = 4
# The logit of a class that the guide lacks.
_ABSENT = -1e4


def loaded(surrogate: Surrogate) -> Any:
    return surrogate if callable(surrogate) else load_model(surrogate)


def classifier_for(surrogate: Surrogate, task: Task) -> Classifier:
    """On the task's device, unless the caller holds the model."""
    classifier = as_classifier(loaded(surrogate), task.points.shape[1])
    if not callable(surrogate) and classifier.capabilities.portable:
        classifier.to(task.points.device)
    return classifier


def shared_classes(victim: Classifier, guide: Classifier, data: Dataset) -> list[int] | None:
    """The guide's number for each of the victim's classes, or -1; None if under two are shared.

    Classes match by name. Mere numbers would match any model, so they are no names.
    """
    names = matched_classes("the model", victim, replace(data, labels=None)).names
    known = guide.interface.class_names or ()
    places = [
        -1 if name.isdigit() else place
        for name, place in zip(names, positions_of(names, known), strict=True)
    ]
    return places if len(set(places) - {-1}) > 1 else None


@contextmanager
def guide_views(surrogate: Surrogate, task: Task, view: View) -> Iterator[list[View]]:
    """``view``, which needs a loss, as the guide sees it; or nothing, if their classes differ.

    It gives no gradient for a cloud that the guide does not recognise, or whose target it lacks.
    """
    guide = classifier_for(surrogate, task)
    if (shared := shared_classes(task.classifier, guide, task.data)) is None:
        yield []
        return
    places, own = torch.tensor(shared).to(task.points.device), task.against(guide)
    is_known = places >= 0

    def renumbered(logits: Tensor) -> Tensor:
        return logits[:, places.clamp(min=0)].masked_fill(~is_known, _ABSENT)

    def loss(logits: Tensor, criterion: Criterion, first: Tensor) -> Tensor:
        assert view.loss
        return view.loss(renumbered(logits), criterion, first)

    with frozen(guide.model):
        with torch.no_grad():
            clean = torch.cat([own.logits(x, rows) for x, rows in own.batches(own.points)])
        clean = clean.to(places.device)
        rivals = (clean > renumbered(clean).gather(1, task.labels[:, None])).sum(dim=1)
        is_guided = is_known[task.labels] & (rivals <= _RIVALS)
        if task.targets is not None:
            is_guided &= is_known[task.targets]

        def shown(points: Tensor, context: Context) -> Tensor:
            points = torch.where(is_guided[context.rows, None, None], points, points.detach())
            return view.transform(points, context)

        is_safe = view.thread_safe and guide.capabilities.thread_safe
        yield [
            view._replace(transform=shown, loss=loss, selects=False, thread_safe=is_safe, task=own)
        ]
