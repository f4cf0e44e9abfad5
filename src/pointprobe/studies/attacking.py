"""From grids to an experiment. Making one checks the set-up, and writes nothing."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..attacks.core.attack import as_float32
from ..attacks.core.budgets import check_on_points
from ..data import Dataset
from ..data.frames import METRES
from ..errors import InputError
from ..pipeline.corrupting import CorruptionSource
from ..pipeline.experiment import Experiment
from ..pipeline.manifest import Evaluator, SetEntry
from ..pipeline.measures import Measures, named_measures, try_out
from ..pipeline.parts import ADVERSARIAL_TRAINING, Parts
from ..pipeline.scorer import Scorer
from ..pipeline.sources import AttackSource
from ..wording import left_out
from .checks import OBLIVIOUS, Findings, check_attacks, check_model, note_equivalent
from .goals import with_goals, with_point_goal, with_point_labels
from .grid import Grid, families, merged_sets
from .retraining import Retraining


def attack_experiment(
    parts: Parts,
    grids: Sequence[Grid],
    data: Dataset,
    *,
    target: Any,
    check: bool,
    tell: Callable[[str], None],
    retraining: Retraining | None = None,
    hide: str | int | None = None,
    confine: bool = False,
    measures: Measures = (),
    references: Collection[str] = (),
    **known: Any,
) -> Experiment:
    """``tell`` hears of any long check as it begins. ``known`` holds fields of the manifest.

    ``references`` are models that the user did not ask for, so their set-up is not checked.
    """
    findings = Findings(stop=check, tell=tell)
    victims = list(dict.fromkeys(victim for grid in grids for victim in grid.victims))
    if not any(grid.attacks for grid in grids):
        if target is not None or hide is not None:
            raise InputError("a target has no effect on corruptions; name an attack too")
        if not all(grid.adaptive for grid in grids):
            raise InputError("corruptions are never adaptive, so that setting has no effect")
        if measures:
            raise InputError("a measure has no effect on corruptions; name an attack too")
    columns = named_measures(measures)
    parts.load_for(data, takes_segmenters=True)
    if parts.segments:
        grids = [_on_points(grid, parts) for grid in grids]
    elif hide is not None or confine:
        raise InputError(f"{victims[0]} labels whole clouds, so it has no class of points to hide")
    else:
        data = data.without_point_labels()
    sets = merged_sets(grids)
    data = _unseen(data, parts, findings.notes)
    data = replace(
        data, points=as_float32(data.points), clean=None, clean_features=None, provenance=None
    )
    try_out(columns, data)
    scorer = Scorer(parts, columns)
    is_model_labelled = (data.point_labels if parts.segments else data.labels) is None
    if parts.segments:
        data = with_point_labels(data, victims[0], scorer, sets[0].seed, findings.notes)
    corrupting = _corruption_sources(sets, data, victims[0], scorer)
    if parts.segments:
        data, numbers = with_point_goal(data, victims[0], hide, target, confine, findings.notes)
    else:
        data, numbers = with_goals(data, victims[0], scorer, target, sets[0].seed, findings.notes)

    # Each cloud once, however many targets it has.
    distinct = data.select(np.unique(numbers, return_index=True)[1])
    for name in (name for name in parts.models if name not in references):
        scorer.renumbered(name, data)
        check_model(
            name, scorer, distinct, sets[0].seed, findings, is_model_labelled and name == victims[0]
        )
    if not references:  # An audit's only attack with helpers is run on one of those.
        check_attacks(victims[0], scorer, distinct, findings)
    for victim in victims:
        note_equivalent(victim, scorer, data, findings)
    if any(budget and budget.unit for grid in grids for budget in grid.budgets):
        findings.notes.append(unit_note(data))
    if any(grid.attacks and grid.defenses and not grid.adaptive for grid in grids):
        findings.doubts.append(OBLIVIOUS)

    sets = [e.model_copy(update={"clouds": len(data)}) for e in sets if e.source == "attack"]
    sources = [AttackSource(family, data, cloud_numbers=numbers) for family in families(sets)]
    sources = [replace(own, keeps_order=own.method(parts).keeps_order) for own in sources]
    settings = {source.sets[0].attack: source.method(parts).settings() for source in sources}
    autoencoder = parts.autoencoder and getattr(
        parts.attacks[parts.autoencoder[0]], "autoencoder", None
    )
    sets += [entry for source in corrupting for entry in source.sets]
    experiment = Experiment.of(
        scorer,
        [*sources, *corrupting],
        data,
        check,
        sets=sets,
        victims=victims,
        measures=list(columns),
        model_labelled=is_model_labelled,
        settings=settings,
        autoencoder=str(autoencoder) if isinstance(autoencoder, str | Path) else None,
        **findings.fields(),
        **known,
    )
    if retraining:
        experiment.manifest.defenses[ADVERSARIAL_TRAINING] = retraining.record()
        evaluators = (evaluator for entry in sets for evaluator in entry.evaluators)
        for name in dict.fromkeys(j.model for j in evaluators if j.defense == ADVERSARIAL_TRAINING):
            experiment.preparations.append(retraining.preparation(parts, name))
    return experiment


def _on_points(grid: Grid, parts: Parts) -> Grid:
    """With the form of each attack that a segmenter gets."""
    attacks = {label: parts.attacks[label] for label in grid.attacks}
    check_on_points(grid.budgets)
    return replace(grid, attacks=attacks)


def unit_note(data: Dataset) -> str:
    radius = data.metres.median() / METRES[data.unit]
    return (
        f"{data.name} is taken to be in {data.unit}, which gives its median cloud a radius of "
        f"{radius:.3g} {data.unit}; --unit changes that."
    )


def _corruption_sources(
    sets: Sequence[SetEntry], data: Dataset, victim: str, scorer: Scorer
) -> list[CorruptionSource]:
    """They take each cloud once, whatever targets the attacks have."""
    own = [e.model_copy(update={"clouds": len(data)}) for e in sets if e.source == "corruption"]
    if own and data.point_labels is None:
        data, _ = with_goals(data, victim, scorer, None, sets[0].seed, [])
    return [CorruptionSource(family, data) for family in families(own)]


def _unseen(data: Dataset, parts: Parts, notes: list[str]) -> Dataset:
    """Without the clouds that any model's weights are known to have been trained on."""
    trained = {name: parts.classifier(Evaluator(name)).trained_on for name in parts.models}
    is_seen = np.array(
        [any(own in seen for seen in trained.values()) for own in data.fingerprints], bool
    )
    if not (count := data.excluded + int(is_seen.sum())):
        return data
    names = " or ".join(name for name, seen in trained.items() if seen)
    if is_seen.all():
        raise InputError(f"{names} was trained on all of these clouds; evaluate it on others")
    notes.append(left_out(count, f"{names} was trained on that part of {data.name}"))
    return data.select(~is_seen)
