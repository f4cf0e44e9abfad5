"""The sources of a generative run that train a network before they make their clouds."""

import copy
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...architectures.gan import GAN
from ...architectures.network import DESIGN_POINTS
from ...data import Dataset, modelnet
from ...data.classes import positions_of
from ...geometry import Clouds
from ...models import Classifier, load_model
from ...models.checkpoints import load_state, read_state
from ...models.probing import as_classifier
from ...models.weights import weights_digest
from ...pipeline.costs import Costs
from ...pipeline.identity import content_of, data_record
from ...pipeline.manifest import Manifest, SetEntry
from ...pipeline.parts import Parts
from ...pipeline.sources import Made, Source, Workplace
from ...training.adversarial_gan import Goal, Opponent, SecondStage, second_stage
from ...training.loop import Progress
from .facing import Facing


def _labelled(progress: Progress, entry: SetEntry) -> Progress:
    def told(done: int, total: int, line: str | None) -> None:
        progress(done, total, line and f"{entry.attack}, {entry.label}, {entry.victim}: {line}")

    return told


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneratorSource(Source):
    """AdvGCGAN's second stage. ``data`` holds what the first stage makes of the same noise."""

    first_stage: GAN
    # Real clouds of the class, in the generator's numbering.
    real: Dataset
    recipe: SecondStage
    facing: Facing

    def make(self, place: Workplace) -> list[Made]:
        (entry,), own = self.sets, place.renumbered(self.sets[0].victim, self.data)
        assert own.labels is not None and self.real.labels is not None
        path = place.folder / "weights" / f"{Path(entry.file or 'second_stage').stem}.safetensors"
        victim = place.parts.classifier(entry.opponent)
        gan = copy.deepcopy(self.first_stage).to(victim.device)
        own_class = int(self.real.labels[0])
        if path.exists():
            load_state(gan, read_state(path), path)
        else:
            target = None if own.targets is None else int(own.targets[0])
            opponent = Opponent(victim, int(own.labels[0]), target)
            goal = Goal(opponent, own_class, gan, self.facing.turns, self._surrogate(own, victim))
            progress = _labelled(place.progress, entry)
            gan = second_stage(goal, self.real, self.recipe, path, entry.seed, progress)
        points = gan.sample(torch.full((len(self.data),), own_class), entry.seed)
        return [Made(self.facing.outward(points, entry.seed), weights=path.read_bytes())]

    def _surrogate(self, own: Dataset, victim: Classifier) -> Opponent | None:
        """If the recipe has one, and it knows the class and any target of ``own`` by name."""
        if not self.recipe.surrogate:
            return None
        model = as_classifier(load_model(self.recipe.surrogate), DESIGN_POINTS).to(victim.device)
        names = [own.class_names[int(x[0])] for x in (own.labels, own.targets) if x is not None]
        label, *target = numbers = list(map(int, positions_of(names, modelnet.CLASS_NAMES)))
        return None if min(numbers) < 0 else Opponent(model, label, target[0] if target else None)

    @property
    def baseline(self) -> Clouds:
        return self.data.points

    def batch(self, parts: Parts) -> int:
        return len(self.data)

    def seconds(self, costs: Costs) -> float:
        recipe, labels = self.recipe, torch.zeros(self.recipe.batch_size, dtype=torch.int64)
        for _ in range(2):  # The first compiles.
            start = time.perf_counter()
            self.first_stage(self.first_stage.sample(labels).to(self.first_stage.device))
        # Each update of the critic or the generator takes about two forward passes of both.
        own = 2 * (recipe.critic_steps + 1) * (time.perf_counter() - start)
        step = own + recipe.batch_size * costs.gradient(self.sets[0].opponent)
        return recipe.total_steps * step / len(self.data)

    def depends_on(self, manifest: Manifest) -> list[Any]:
        (entry,), real = self.sets, content_of(data_record(self.real))
        against = manifest.models[entry.victim], manifest.defenses.get(entry.through)
        return [
            *super().depends_on(manifest),
            real,
            self.recipe,
            manifest.inputs["generator"],
            self.recipe.surrogate and weights_digest(load_model(self.recipe.surrogate)),
            *against,
        ]
