"""The models under test, each with the data's labels in its own numbering."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..data import Dataset, modelnet
from ..data.classes import positions_of
from ..data.dataset import checked_labels
from ..defenses import Defense
from ..defenses.victim import DefendedVictim
from ..errors import InputError
from ..models import adapt, load_model
from ..models.adapter import Adapter, Model
from ..models.victim import Victim, borrowed

ModelLike = Model | str | PathLike[str]
Named = tuple[str, Adapter]


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    victim: Victim
    class_names: tuple[str, ...]
    labels: Tensor
    clean_predictions: Tensor
    # The model's number for each of the data's classes, or None where they are the same.
    numbering: Tensor | None
    defense: str = "none"

    def behind(self, name: str, defense: Defense, seed: int) -> "Subject":
        victim = DefendedVictim(self.victim, defense, seed)
        return replace(
            self, victim=victim, clean_predictions=victim.predict(victim.clean), defense=name
        )

    def renumbered(self, classes: Tensor | None) -> Tensor | None:
        return classes if classes is None or self.numbering is None else self.numbering[classes]

    def names(self, classes: Tensor) -> list[str]:
        return [self.class_names[index] for index in classes.tolist()]

    def record(self) -> dict[str, Any]:
        """What identifies the model, for provenance."""
        adapter, digest = self.victim.adapter, hashlib.sha256()
        state = adapter.model.state_dict() if isinstance(adapter.model, nn.Module) else {}
        for tensor in state.values():
            if isinstance(tensor, Tensor) and tensor.layout == torch.strided:
                digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().tobytes())
        return {
            "name": self.name,
            "weights_sha256": digest.hexdigest() if state else None,
            "interface": adapter.interface.model_dump(exclude={"class_names"}),
        }


def resolved(model: ModelLike, points: int) -> Named:
    """A short name for the model, and the model behind its adapter."""
    if isinstance(model, str | PathLike):
        return Path(model).name, adapt(load_model(model, probe_points=points))
    adapter = adapt(model, probe_points=points)
    inner = adapter.model
    card = getattr(inner, "card", None)
    name = getattr(card, "architecture", None) or getattr(inner, "__name__", type(inner).__name__)
    return name, adapter


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with repeats numbered."""
    return [
        f"{name} ({names[:i].count(name) + 1})" if name in names[:i] else name
        for i, name in enumerate(names)
    ]


@contextmanager
def subject(name: str, adapter: Adapter, data: Dataset) -> Iterator[Subject]:
    """Unlabelled clouds take the model's own clean predictions as their labels."""
    clean = data.points if data.clean is None else data.clean
    with borrowed(adapter, clean, data.frame) as victim:
        names = _class_names(name, adapter, victim.classes(), data)
        labels, numbering = data.labels, None
        if labels is not None:
            if data.class_names:
                numbering = _numbering(name, names, data, labels)
                labels = numbering[labels]
            checked_labels(labels, len(data), len(names))
        predictions = victim.predict(clean)
        yield Subject(
            name, victim, names, predictions if labels is None else labels, predictions, numbering
        )


def _class_names(name: str, adapter: Adapter, count: int, data: Dataset) -> tuple[str, ...]:
    """A model that names no classes is taken to have the data's, or else ModelNet40's."""
    stated = adapter.interface.class_names
    if stated is not None and len(stated) != count:
        raise InputError(f"{name} has {count} outputs but {len(stated)} class names")
    if stated is not None and stated != _numbers(count):
        return stated
    if set(data.class_names) <= set(_numbers(count)):
        return _numbers(count)
    if len(data.class_names) == count:
        return data.class_names
    if count == len(modelnet.CLASS_NAMES):
        return modelnet.CLASS_NAMES
    raise InputError(
        f"{name} has {count} outputs but {data.name} has {len(data.class_names)} classes; "
        "give the model's classes in order with --class-names"
    )


def _numbers(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _numbering(name: str, known: Sequence[str], data: Dataset, labels: Tensor) -> Tensor:
    numbering = torch.tensor(positions_of(data.class_names, known))
    if (numbering < 0).all() and len(data.class_names) == len(known):  # Folders named 0, 1, ...
        numbering = torch.tensor(positions_of(data.class_names, _numbers(len(known))))
    unknown = [
        data.class_names[label] for label in labels.unique().tolist() if numbering[label] < 0
    ]
    if unknown:
        listed = ", ".join(map(repr, unknown[:3])) + ", ..." * (len(unknown) > 3)
        raise InputError(
            f"{name} does not know the classes {listed}; keep only those it knows with --class, "
            "or get a model for this data from `pointprobe train`"
        )
    return numbering
