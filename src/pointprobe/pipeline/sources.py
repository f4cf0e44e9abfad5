"""Where clouds come from: an attack, or a set that is given. Generators are in `studies`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..attacks import Attack
from ..attacks.core.budgets import parse_budget
from ..attacks.core.criteria import padded
from ..attacks.core.judge import enforced
from ..attacks.core.point_criteria import criterion_of
from ..attacks.suite.masking import masked_clouds
from ..data import Dataset
from ..data.inheritance import with_points
from ..geometry import Clouds
from ..training.loop import Progress
from .costs import Costs
from .identity import content_of, data_record
from .manifest import NONE, Evaluator, Manifest, SetEntry
from .parts import ADVERSARIAL_TRAINING, Parts

# Where a cloud's result may depend on its batch: the CPU's clouds in a batch, and a GPU's points.
_CPU_BATCH, _GPU_POINTS = 8, 2**18
# What each further budget adds to an attack's time.
_FURTHER_BUDGET = 0.3


class Made(NamedTuple):
    """One set's clouds, and what their source knows of each."""

    points: Clouds
    steps: Tensor | None = None
    masked: Tensor | None = None
    # A file of the weights that made them.
    weights: bytes | None = None
    # Where they cannot be inferred from the points. They are not stored.
    features: Clouds | None = None
    point_labels: Clouds | None = None

    @staticmethod
    def joined(parts: Sequence["Made"]) -> "Made":
        def column(values: list[Any]) -> Tensor | None:
            return None if values[0] is None else torch.cat(values)

        points = [cloud for part in parts for cloud in part.points]
        steps, masked = column([p.steps for p in parts]), column([p.masked for p in parts])
        features = [own for part in parts if part.features is not None for own in part.features]
        labels = [own for p in parts if p.point_labels is not None for own in p.point_labels]
        return Made(points, steps, masked, parts[0].weights, features or None, labels or None)


class Workplace(NamedTuple):
    """What a source has to hand while it makes clouds."""

    parts: Parts
    # Labels and targets, in a model's own numbering.
    renumbered: Callable[[str, Dataset], Dataset]
    # For weights and their checkpoints.
    folder: Path
    # Told of each share of the work as it ends, and of training's steps.
    advance: Callable[[float], None]
    progress: Progress


@dataclass(frozen=True, eq=False)
class Source:
    """Makes one or more ``sets``, each with a cloud for every one of ``data``.

    As it stands, it gives the clouds of ``data`` themselves: a saved set, or real clouds.
    """

    # Whether its clouds get distances, a noise control and a shuffle.
    has_controls: ClassVar[bool] = True
    # If not, they are made again whenever they are scored.
    is_stored: ClassVar[bool] = True

    sets: tuple[SetEntry, ...]
    data: Dataset
    # The position of the first cloud in the whole set.
    first: int = 0
    # Which cloud each is, where a targeted run holds one several times.
    cloud_numbers: np.ndarray | None = None

    def part(self, rows: slice, sets: Sequence[SetEntry]) -> Self:
        numbers = None if self.cloud_numbers is None else self.cloud_numbers[rows]
        data = self.data.select(rows)
        first = self.first + rows.start
        return replace(self, sets=tuple(sets), data=data, first=first, cloud_numbers=numbers)

    def make(self, place: Workplace) -> list[Made]:
        """One entry for each of ``sets``."""
        return [Made(self.data.points)]

    @property
    def baseline(self) -> Clouds | None:
        """The clouds from which distances and the control are measured, if there are any."""
        return self.data.clean

    def as_set(self, points: Clouds) -> Dataset:
        """A version of its clouds, as it would be saved."""
        return with_points(self.data, points)

    def made_set(self, made: Made) -> Dataset:
        return self.as_set(made.points)

    def method(self, parts: Parts) -> Attack | None:
        """The attack that says how points correspond and what the control is, if that is known."""
        return None

    def batch(self, parts: Parts) -> int | None:
        """How many clouds must be made together for the result to be the same; None for any."""
        return None

    def seconds(self, costs: Costs) -> float:
        """To make one cloud of each set."""
        return 0.0

    def depends_on(self, manifest: Manifest) -> list[Any]:
        """All that its clouds depend on, beside their set's key and our own code."""
        return [content_of(data_record(self.data))]


@dataclass(frozen=True, eq=False)
class AttackSource(Source):
    """One attack on ``data``. Its sets differ only in their budgets, and so can share passes."""

    # Whether points correspond by index, and so keep their features.
    keeps_order: bool = True

    def method(self, parts: Parts) -> Attack:
        entry = self.sets[0]
        if entry.form_of is None:
            return parts.attacks[entry.attack]
        adaptive = parts.attacks[entry.form_of].adaptive()
        assert adaptive
        return adaptive

    def make(self, place: Workplace) -> list[Made]:
        return self.attacked(self.method(place.parts), place)

    def attacked(self, attack: Attack, place: Workplace) -> list[Made]:
        entry, total = self.sets[0], len(self.sets) * len(self.data)
        classifier = place.parts.classifier(entry.opponent)
        data = place.renumbered(entry.victim, self.data)
        criterion = criterion_of(data)
        budgets = [None if own.budget == NONE else parse_budget(own.budget) for own in self.sets]
        proposals = attack.run(
            classifier,
            data,
            criterion,
            budgets,
            entry.seed,
            first=self.first,
            advance=lambda count: place.advance(count / total),
        )
        made = []
        for (proposed, steps, masked), budget in zip(proposals, budgets, strict=True):
            points = enforced(data, proposed, budget, criterion)
            # Some have tested the gradient already, and our own kernels' need no test.
            is_tested = attack.is_suite or attack.finds_smallest
            is_ours = classifier.capabilities.batch_invariant or classifier.is_on_gpu_kernels
            if not (is_tested or is_ours) and steps.any():
                logits = padded(classifier.verdict_logits(points, data, entry.seed))
                stands = ~criterion.is_met(logits)
                masked = masked_clouds(classifier, data, criterion, budget, stands, self.first)
            made.append(Made(points, steps, masked))
        return made

    @property
    def baseline(self) -> Clouds:
        return self.data.points

    def as_set(self, points: Clouds) -> Dataset:
        clean = replace(self.data, clean=self.data.points, clean_features=self.data.features)
        return with_points(clean, points, keeps_order=self.keeps_order)

    def batch(self, parts: Parts) -> int | None:
        victim, defense = self.sets[0].opponent
        # A victim that is yet to be trained adversarially runs as it did before.
        classifier = parts.classifier(
            Evaluator(victim, NONE if defense == ADVERSARIAL_TRAINING else defense)
        )
        capabilities = self.method(parts).searched(classifier, self.data).capabilities
        if capabilities.batch_invariant and self.method(parts).is_batch_invariant:
            return None
        if classifier.device.type != "cpu" or parts.worker_device not in (None, "auto", "cpu"):
            return max(min(capabilities.gpu_points, _GPU_POINTS) // len(self.data.points[0]), 1)
        a_core = min(max(capabilities.batch_points // len(self.data.points[0]), 1), _CPU_BATCH)
        return max(2 * a_core, _CPU_BATCH) if capabilities.thread_safe else a_core

    def seconds(self, costs: Costs) -> float:
        passes = self.method(costs.parts).typical_passes()
        passes *= 1 + _FURTHER_BUDGET * (len(self.sets) - 1)
        return passes * costs.gradient(self.sets[0].opponent)

    def depends_on(self, manifest: Manifest) -> list[Any]:
        entry = self.sets[0]
        return [
            *super().depends_on(manifest),
            manifest.attacks[entry.form_of or entry.attack],
            manifest.models[entry.victim],
            manifest.defenses.get(entry.through),
        ]
