"""The sources of a generative run that train a network before they make their clouds."""

import copy
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...architectures.gan import GAN
from ...attacks import Attack, LGGANAttack
from ...data import Dataset
from ...data.classes import number_of
from ...data.saving import file_name
from ...geometry import Clouds
from ...models.checkpoints import load_state, read_state
from ...pipeline.costs import Costs
from ...pipeline.identity import content_of, data_record
from ...pipeline.manifest import Evaluator, Manifest, SetEntry
from ...pipeline.parts import Parts
from ...pipeline.scorer import Measured
from ...pipeline.sources import AttackSource, Made, Source, Workplace
from ...training import train
from ...training.adversarial_gan import Goal, SecondStage, second_stage
from ...training.loop import Progress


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
            goal = Goal(victim, own_class, int(own.labels[0]), target, gan)
            progress = _labelled(place.progress, entry)
            gan = second_stage(goal, self.real, self.recipe, path, entry.seed, progress)
        points = gan.sample(torch.full((len(self.data),), own_class), entry.seed)
        return [Made(points, weights=path.read_bytes())]

    @property
    def baseline(self) -> Clouds:
        return self.data.points

    def batch(self, parts: Parts) -> int:
        return len(self.data)

    def seconds(self, costs: Costs) -> float:
        recipe, labels = self.recipe, torch.zeros(self.recipe.batch_size, dtype=torch.int64)
        for _ in range(2):  # The first compiles.
            start = time.perf_counter()
            self.first_stage(
                self.first_stage.sample(labels).to(self.first_stage.noise.means.device)
            )
        # Each update of the critic or the generator takes about three forward passes of both.
        own = 3 * (recipe.critic_steps + 1) * (time.perf_counter() - start)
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
            *against,
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class LGGANSource(AttackSource):
    """LG-GAN, trained for its victim on the ``real`` clouds of every class."""

    real: Dataset
    recipe: dict[str, Any]

    def make(self, place: Workplace) -> list[Made]:
        (entry,) = self.sets
        path = place.folder / "weights" / f"lg-gan_{file_name(entry.victim)}.safetensors"
        if not path.exists():
            train(
                "lg-gan",
                self.real,
                path,
                victim=place.parts.classifier(Evaluator(entry.victim)),
                settings=self.recipe,
                seed=entry.seed,
                device=place.parts.device,
                progress=_labelled(place.progress, entry),
            )
        return self.attacked(self.method(place.parts).changed(weights=path), place)

    def batch(self, parts: Parts) -> int:
        return len(self.data)

    def method(self, parts: Parts) -> Attack:
        return LGGANAttack()

    def depends_on(self, manifest: Manifest) -> list[Any]:
        own = content_of(data_record(self.real)), self.recipe, manifest.models[self.sets[0].victim]
        return [*Source.depends_on(self, manifest), *own]


@dataclass(frozen=True)
class AuxiliaryAgrees:
    """Whether the first stage's auxiliary classifier gives each cloud its set's class."""

    gan: GAN
    class_names: tuple[str, ...]

    @torch.no_grad()
    def __call__(self, found: Measured) -> Any:
        own = number_of(found.entry.label or "", self.class_names, "the generator")
        batch = torch.stack(list(found.points)).to(self.gan.noise.means.device)
        return (self.gan(batch).argmax(dim=1) == own).cpu()
