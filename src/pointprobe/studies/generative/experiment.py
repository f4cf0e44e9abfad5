"""From a plan to an experiment. Making one checks the set-up, and writes nothing."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...architectures.gan import GAN
from ...data import Dataset
from ...data.classes import number_of
from ...errors import InputError
from ...pipeline.experiment import Experiment
from ...pipeline.fingerprints import fingerprint
from ...pipeline.identity import content_of, data_record, digest
from ...pipeline.manifest import NONE, Evaluator, SetEntry
from ...pipeline.parts import Parts
from ...pipeline.scorer import Scorer
from ...pipeline.sources import AttackSource, Source
from ...training.recipe import stacked
from ..checks import OBLIVIOUS, Findings, check_model
from .facing import Facing
from .judging import Judge, measures
from .plan import Plan
from .realism import MOST_EXAMPLES, ShapeTest
from .results import FIRST_STAGE, REAL, THROUGH
from .sources import GeneratorSource

_CHECKED_CLOUDS = 60


class Generating:
    """``gan`` is a frozen first stage, whose classes are ``names``. The data are stacked.

    ``everything`` holds training clouds of all the data's classes.
    """

    def __init__(
        self,
        plan: Plan,
        recipes: dict[str, Any],
        parts: Parts,
        gan: GAN,
        names: Any,
        real: Dataset,
        reference: Dataset,
        everything: Dataset,
    ) -> None:
        self.plan, self.parts, self.gan, self.names = plan, parts, gan, tuple(names)
        self.real, self.reference, self.everything = real, reference, everything
        parts.load_for(real)
        self.judges: dict[str, Judge] = {}
        self.scorer = Scorer(parts, measures(self.judges))
        self.recipes = recipes

    def experiment(self) -> Experiment:
        plan, findings = self.plan, Findings(stop=True)
        if plan.defenses and not plan.adaptive:
            findings.doubts.append(OBLIVIOUS)
        if self.real is self.reference:
            findings.notes.append(
                "The data has no test split, so quality is measured against training clouds."
            )
        for label in plan.classes:
            number_of(label, self.names, "the generator")
            clouds = self.of_class(self.reference, label, _CHECKED_CLOUDS)
            if len(self.of_class(self.real, label)) < 2 or len(clouds) < 2:
                raise InputError(f"stage 2 needs at least two real clouds of {label!r}")
            for victim in plan.victims:
                self._aimed(clouds, victim)  # A wrong target is refused before the slow checks.
            for model in self.parts.models:
                check_model(model, self.scorer, clouds, plan.seed, findings)
            self.judges[label] = self._judge(label, findings.notes)
        if surrogates := {own.surrogate for own in self.recipes.values()} & set(plan.transfer):
            findings.notes.append(
                f"{surrogates.pop()} takes part in stage 2, so its rows do not show transfer."
            )
        sample = self.of_class(self.real, plan.classes[0], 4)
        experiment = Experiment.of(
            self.scorer,
            [source for label in plan.classes for source in self._sources(label)],
            sample,
            True,
            kind="generation",
            title=plan.title,
            victims=plan.victims,
            witnesses=plan.transfer,
            target=plan.target,
            settings={name: recipe.model_dump() for name, recipe in self.recipes.items()},
            inputs={
                "generator": fingerprint(
                    self.gan, lambda: self.gan.sample(torch.tensor([0]))
                ).sha256,
                "reference clouds": digest(content_of(data_record(self.reference))),
                "settings": digest(plan.samples, plan.target, plan.baselines),
            },
            **findings.fields(),
        )
        experiment.manifest.data = data_record(self.real)
        return experiment

    def _judge(self, label: str, notes: list[str]) -> Judge:
        own_class, data = number_of(label, self.names, "the generator"), self.everything
        real = stacked(self.of_class(self.real, label))
        number = number_of(label, data.class_names or self.names, data.name)
        rows = np.flatnonzero(np.asarray(data.labels) != number)
        rows = np.random.default_rng(0).permutation(rows)[:MOST_EXAMPLES]
        reference = stacked(self.of_class(self.reference, label))
        size = min(self.gan.sample(torch.tensor([0])).shape[1], reference.shape[1])
        test = ShapeTest.calibrated(real, stacked(data)[rows] if len(rows) else None, size)
        if self.real is not self.reference:
            notes.append(
                f"The test of realism passes {test(reference).double().mean():.0%} of the "
                f"{len(reference)} real test clouds of {label}."
            )
        if (facing := Facing.between(self.gan, own_class, real)).turns:
            notes.append(f"The real clouds of {label} face every way, so the samples are turned.")
        return Judge(self.gan, own_class, facing, test)

    def of_class(self, data: Dataset, label: str, most: int | None = None) -> Dataset:
        number = number_of(label, data.class_names or self.names, data.name)
        if not len(rows := np.flatnonzero(np.asarray(data.labels) == number)):
            raise InputError(f"{data.name} has no clouds of {label!r}")
        return data.select(np.random.default_rng(self.plan.seed).permutation(rows)[:most])

    def _aimed(self, data: Dataset, victim: str) -> Dataset:
        """In the victim's classes, with any target."""
        data = self.scorer.renumbered(victim, replace(data, targets=None))
        if self.plan.target is None:
            return data
        target = number_of(self.plan.target, data.class_names, victim)
        if (np.asarray(data.labels) == target).any():
            raise InputError(f"the target is the class itself, {data.class_names[target]!r}")
        return replace(data, targets=torch.full((len(data),), target))

    def _entry(
        self, method: str, label: str, data: Dataset, victim: str = NONE, **fields: Any
    ) -> tuple[SetEntry]:
        """Every model classifies every set, and the victims concerned do so behind each defence."""
        plan, through = self.plan, fields.get("through", NONE)
        defended = plan.victims if method == FIRST_STAGE else [victim]
        evaluators = [Evaluator(model) for model in self.parts.models]
        evaluators += [Evaluator(m, d) for m in defended if m != NONE for d in self.parts.defenses]
        if victim != NONE:
            evaluators.insert(0, Evaluator(victim, through))
        own: dict[str, Any] = {
            "label": label,
            "seed": plan.seed,
            "clouds": len(data),
            "evaluators": tuple(dict.fromkeys(evaluators)),
        }
        return (SetEntry(attack=method, victim=victim, **own | fields),)

    def _sources(self, label: str) -> Iterator[Source]:
        plan, real = self.plan, self.of_class(self.real, label)
        own_class = number_of(label, self.names, "the generator")
        shown = self._aimed(real.select(slice(plan.samples)), plan.victims[0])
        yield Source(self._entry(REAL, label, shown, source="given"), shown)

        # Each sample takes the frame of a real cloud, which gives it the data's axes and units.
        framed = real.select(np.resize(np.arange(len(real)), plan.samples))
        facing = self.judges[label].facing
        points = self.gan.sample(torch.full((plan.samples,), own_class), plan.seed)
        samples = replace(
            framed,
            points=facing.outward(points, plan.seed),
            ids=(),
            name=FIRST_STAGE,
            fingerprints=(),
            features=None,
            feature_names=(),
        )
        data = self._aimed(samples, plan.victims[0])
        yield Source(self._entry(FIRST_STAGE, label, data, source="given"), data)

        labels, points = torch.full((len(real),), own_class), facing.inward(stacked(real))
        real = replace(real, points=points, labels=labels, class_names=self.names)
        for victim in plan.victims:
            data = self._aimed(samples, victim)
            for through in [NONE, *(plan.defenses if plan.adaptive else ())]:
                for name, recipe in self.recipes.items():
                    method = name if through == NONE else name + THROUGH + through
                    sets = self._entry(
                        method, label, data, victim, source="generator", through=through
                    )
                    yield GeneratorSource(
                        sets, data, first_stage=self.gan, real=real, recipe=recipe, facing=facing
                    )
            for method, (budget, most) in plan.baselines.items():
                data = self.of_class(self.reference, label, min(most, plan.samples))
                data = self._aimed(data, victim)
                sets = self._entry(method, label, data, victim, budget=budget or NONE)
                yield AttackSource(sets, data)
