"""Making a plan's sets of clouds, and judging them."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...attacks import LGGANAttack
from ...attacks.core.budgets import parse_budget
from ...attacks.core.judge import succeeded
from ...attacks.registry import parse_attack
from ...data import Dataset
from ...data.classes import number_of
from ...errors import InputError
from ...randomness import seeded
from ...models.checkpoints import load_state, read_state
from ...models.classes import in_numbering_of
from ...architectures.gan import GAN
from ...models.weights import weights_digest
from ...training import train
from ...training.adversarial_gan import Goal, SecondStage, second_stage
from ...training.loop import Progress
from ...training.splits import stacked_split
from ..bench import Bench
from ..checks import OBLIVIOUS, check_model
from ..grid import Judge
from ..identity import data_record, defense_record, model_record, versions
from .plan import Plan
from .quality import quality
from .results import FIRST_STAGE, REAL, SECOND_STAGE, THROUGH, Folder, Generation, Made, opened

# The measures of quality take quadratic time.
_MOST_COMPARED = 200


class Workshop:
    """Making one checks the set-up, and writes nothing."""

    def __init__(
        self, plan: Plan, bench: Bench, gan: GAN, names: Any, real: Dataset, reference: Dataset
    ) -> None:
        """``names`` are the classes of ``gan``, which is frozen."""
        self.plan, self.bench, self.gan, self.names = plan, bench, gan, names
        self.real, self.reference = stacked_split(real, True), stacked_split(reference, True)
        self.recipes: dict[str, Any] = {
            ",".join([SECOND_STAGE, *(f"{k}={v}" for k, v in own.items())]): SecondStage().changed(
                own
            )
            for own in plan.variants
        }
        self.recipes |= {
            name + THROUGH + defense: recipe
            for name, recipe in self.recipes.items()
            for defense in (plan.defenses if plan.adaptive else ())
        }
        doubts = [OBLIVIOUS] * bool(plan.defenses and not plan.adaptive)
        for label in plan.classes:
            number_of(label, names, "the generator")
            clouds = self._of_class(self.reference, label, 60)
            if len(self._of_class(self.real, label)) < 2 or len(clouds) < 2:
                raise InputError(f"stage 2 needs at least two real clouds of {label!r}")
            for model in bench.models:
                with bench.judge(Judge(model), clouds, plan.seed) as subject:
                    doubts += check_model(subject, clouds)
            for victim in plan.victims:
                self._goal(Made(SECOND_STAGE, label, victim))
        methods = [*self.recipes, *plan.baselines]
        self.manifest = {
            "versions": versions(),
            "identity": {
                "settings": plan.model_dump(),
                "recipes": {name: asdict(recipe) for name, recipe in self.recipes.items()},
                "generator": weights_digest(gan),
                "models": [model_record(name, bench.adapter(name)) for name in bench.models],
                "defenses": list(map(defense_record, bench.defenses.values())),
                "data": data_record(self.real),
                "reference": data_record(self.reference),
            },
            "sets": [
                key
                for label in plan.classes
                for key in (
                    Made(REAL, label),
                    Made(FIRST_STAGE, label),
                    *(Made(m, label, victim) for victim in plan.victims for m in methods),
                )
            ],
            "notes": ["The data has no test split, so quality is measured against training clouds."]
            * (real is reference),
            "doubts": doubts,
        }

    @contextmanager
    def finished(self, path: Path, progress: Progress) -> Iterator[Generation]:
        """Do whatever the folder lacks. It stays locked until the block ends."""
        with opened(path, self.manifest) as folder, seeded(self.plan.seed):
            for key in folder.keys:
                clouds = folder.clouds(key, partial(self._make, folder, key, progress))
                folder.findings(key, partial(self._findings, key, clouds))
            yield folder.results()

    def _of_class(self, data: Dataset, label: str, most: int | None = None) -> Dataset:
        assert data.labels is not None
        number = number_of(label, data.class_names or self.names, data.name)
        if not len(rows := np.flatnonzero(data.labels == number)):
            raise InputError(f"{data.name} has no clouds of {label!r}")
        return data.select(np.random.default_rng(self.plan.seed).permutation(rows)[:most])

    def _for_victim(self, data: Dataset, key: Made) -> Dataset:
        """In the victim's classes, with any target."""
        victim = self.plan.victims[0] if key.victim == "none" else key.victim
        data = in_numbering_of(self.bench.adapter(victim), data)
        if self.plan.target is None:
            return data
        target = number_of(self.plan.target, data.class_names, victim)
        return replace(data, targets=torch.full((len(data),), target))

    def _goal(self, key: Made) -> Goal:
        one: Any = self._for_victim(self._of_class(self.real, key.label, 1), key)
        label, target = int(one.labels), None if one.targets is None else int(one.targets)
        if label == target:
            raise InputError(f"the target is the class itself, {key.label!r}")
        own = number_of(key.label, self.names, "the generator")
        adapter, defense = self.bench.adapter(key.victim), self.bench.defenses.get(key.through)
        return Goal(adapter, one.class_names, own, label, target, self.gan, defense=defense)

    def _make(self, folder: Folder, key: Made, progress: Progress) -> Dataset:
        def told(done: int, total: int, line: str | None) -> None:
            progress(done, total, line and f"{key.method}, {key.label}, {key.victim}: {line}")

        if key.method == REAL:
            data = self._for_victim(self._of_class(self.real, key.label, self.plan.samples), key)
        elif key.method in self.plan.baselines:
            data = self._attacked(folder, key, told)
        else:
            gan = self.gan if key.method == FIRST_STAGE else self._trained(folder, key, told)
            data = self._sampled(gan, key)
        budget = self.plan.baselines.get(key.method, [None])[0] or "none"
        provenance = {"versions": versions(), "attack": key.method, "budget": budget}
        return replace(data, provenance=provenance | {"victim": {"name": key.victim}})

    def _trained(self, folder: Folder, key: Made, progress: Progress) -> GAN:
        if (path := folder.file("weights", key, ".safetensors")).exists():
            load_state(gan := copy.deepcopy(self.gan), read_state(path), path)
            return gan
        goal, real = self._goal(key), self._of_class(self.real, key.label)
        real = replace(
            real, labels=torch.full((len(real),), goal.own_class), class_names=self.names
        )
        return second_stage(goal, real, self.recipes[key.method], path, self.plan.seed, progress)

    def _sampled(self, gan: GAN, key: Made) -> Dataset:
        """Each takes the frame of a real cloud, which gives it the data's axes and units."""
        count, real = self.plan.samples, self._of_class(self.real, key.label)
        real = self._for_victim(real, key).select(np.resize(np.arange(len(real)), count))
        labels = torch.full((count,), number_of(key.label, self.names, "the generator"))
        points = gan.sample(labels, self.plan.seed)
        return replace(real, points=points, ids=(), name=key.method)

    def _attacked(self, folder: Folder, key: Made, progress: Progress) -> Dataset:
        plan, attack = self.plan, parse_attack(key.method)
        if isinstance(attack, LGGANAttack):
            path = folder.file("weights", key._replace(label=plan.classes[0]), ".safetensors")
            if not path.exists():
                settings: Any = {"settings": plan.lg_gan, "seed": plan.seed}
                victim = self.bench.adapter(key.victim)
                train("lg-gan", self.real, path, victim=victim, progress=progress, **settings)
            attack = attack.changed(weights=path)
        text, most = plan.baselines[key.method]
        data = self._for_victim(
            self._of_class(self.reference, key.label, min(most, plan.samples)), key
        )
        budget = parse_budget(text) if text else None
        with self.bench.judge(Judge(key.victim), data, plan.seed) as subject:
            (result,) = attack.run(
                subject.victim, subject.labels, data.targets, [budget], plan.seed
            )
        return replace(data, points=result.points, clean=data.points)

    @torch.no_grad()
    def _findings(self, key: Made, data: Dataset) -> dict[str, Any]:
        points: Any = data.points
        own = number_of(key.label, self.names, "the generator")
        auxiliary = self.gan(points.to(self.gan.noise.means.device)).argmax(dim=1) == own
        defended = self.plan.victims if key.method == FIRST_STAGE else [key.victim]
        judges = [Judge(model) for model in self.bench.models]
        judges += [Judge(m, d) for m in defended if m != "none" for d in self.bench.defenses]
        verdicts = []
        for judge in judges:
            with self.bench.judge(judge, data, self.plan.seed) as subject:
                predictions = subject.victim.predict(points)
                fooled = succeeded(predictions, subject.labels, subject.renumbered(data.targets))
                verdicts.append(
                    {
                        "evaluated_on": judge.model,
                        "defense": judge.defense,
                        "id": data.ids,
                        "prediction": subject.names(predictions),
                        "fooled": fooled.tolist(),
                        "agrees": (predictions == subject.labels).tolist(),
                        "auxiliary_agrees": auxiliary.tolist(),
                    }
                )
        if key.method in self.plan.baselines:
            return {"verdicts": verdicts, "quality": None}
        most = min(len(self._of_class(self.real, key.label)), self.plan.samples, _MOST_COMPARED)
        reference: Any = self._of_class(self.reference, key.label, most).points
        found = {"clouds": len(reference)} | quality(points[: len(reference)], reference)
        return {"verdicts": verdicts, "quality": found}
