"""The models under test, each with the data's labels in its own numbering."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from ..data import Dataset
from ..defenses import Defense
from ..defenses.victim import DefendedVictim
from ..models.adapter import Adapter
from ..models.classes import matched_classes
from ..models.victim import Victim, borrowed


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    victim: Victim
    class_names: tuple[str, ...]
    labels: Tensor
    # The model's number for each of the data's classes, or None where they are the same.
    numbering: Tensor | None
    defense: str = "none"

    @cached_property
    def clean_predictions(self) -> Tensor:
        return self.victim.predict(self.victim.clean)

    def behind(self, name: str, defense: Defense, seed: int) -> "Subject":
        return replace(self, victim=DefendedVictim(self.victim, defense, seed), defense=name)

    def renumbered(self, classes: Tensor | None) -> Tensor | None:
        return classes if classes is None or self.numbering is None else self.numbering[classes]

    def names(self, classes: Tensor) -> list[str]:
        return [self.class_names[index] for index in classes.tolist()]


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
        names, labels, numbering = matched_classes(name, adapter, victim.classes(), data)
        yield Subject(
            name, victim, names, victim.predict(clean) if labels is None else labels, numbering
        )
