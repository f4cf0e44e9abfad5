"""The main job: attack one model, try the clouds on others, and count."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from ..attacks import Attack, Budget
from ..attacks.base import as_float32
from ..attacks.judge import distances
from ..attacks.noise import noise_control
from ..data import Dataset
from ..defenses import Defense
from ..errors import InputError
from .checks import check_model, check_set_up
from .goals import with_goals
from .outcomes import outcomes
from .rates import summarise, worst_case
from .subjects import Named, subject


@dataclass(frozen=True)
class Observer:
    """Told of each finding as it is made, and of the (cloud, attack, budget) triples done."""

    note: Callable[[str], None] = lambda _: None
    begin: Callable[[int], None] = lambda _: None
    advance: Callable[[int], None] = lambda _: None


@dataclass(eq=False)
class Evaluation:
    settings: dict[str, Any]
    # What was found or assumed about the set-up, and what makes the figures doubtful.
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    clouds: pd.DataFrame = field(default_factory=pd.DataFrame)
    summary: pd.DataFrame = field(default_factory=pd.DataFrame)
    worst_case: pd.DataFrame = field(default_factory=pd.DataFrame)
    # The adversarial clouds, by attack, budget and the defence attacked through (or "none").
    sets: dict[tuple[str, str, str], Dataset] = field(default_factory=dict)

    def count(self, tables: Sequence[pd.DataFrame]) -> None:
        self.clouds = pd.concat(tables, ignore_index=True)
        self.summary = summarise(self.clouds)
        context = {
            "data": self.settings["data"]["name"],
            "synthetic": self.settings["data"]["synthetic"],
            "victim": self.settings["victim"]["name"],
        }
        for table in (self.summary, self.worst_case):
            for position, (name, value) in enumerate(context.items() if len(table) else ()):
                table.insert(position, name, value)


@torch.inference_mode(False)
def run_attacks(
    models: Sequence[Named],
    data: Dataset,
    attacks: Sequence[Attack],
    budgets: Sequence[Budget | None],
    defenses: Mapping[str, Defense],
    *,
    target: Any,
    seed: int,
    check: bool,
    observer: Observer,
) -> Evaluation:
    """Attack the first of ``models``; the others are the models of transfer."""
    with ExitStack() as stack:
        notes: list[str] = []
        data = replace(data, points=as_float32(data.points), clean=None, provenance=None)
        model_labelled = data.labels is None
        data = with_goals(data, models[0], target, seed, notes)
        subjects = [stack.enter_context(subject(*model, data)) for model in models]
        source = subjects[0]
        evaluation = Evaluation(_settings(source.record(), data, seed), notes)
        evaluation.settings["transfer"] = [other.record() for other in subjects[1:]]
        evaluation.settings["model_labelled"] = model_labelled
        found, evaluation.doubts = check_set_up(subjects, data, attacks, stop=check)
        evaluation.notes += found
        for line in evaluation.notes + evaluation.doubts:
            observer.note(line)

        defended = [
            tested.behind(*entry, seed) for entry in defenses.items() for tested in subjects
        ]
        # Each attack, whom it is run on, and who then classifies its clouds.
        jobs = [(attack, source, subjects + defended) for attack in attacks]
        adaptive = {form.label: form for attack in attacks if (form := attack.adaptive())}
        jobs += [
            (form, own, [own]) for own in defended[:: len(subjects)] for form in adaptive.values()
        ]
        observer.begin(len(data) * len(jobs) * len(budgets))

        tables, targets = [], source.renumbered(data.targets)
        for attack, against, judges in jobs:
            results = attack.run(
                against.victim, source.labels, targets, budgets, seed, observer.advance
            )
            for budget, result in zip(budgets, results, strict=True):
                key = attack.label, str(budget or "none"), against.defense
                attacked = replace(
                    data,
                    points=result.points,
                    clean=data.points,
                    provenance=_provenance(evaluation, attack, key),
                )
                evaluation.sets[key] = attacked
                measures = result.distances | {"steps": result.steps}
                control = _control(attacked, result.distances, seed)
                tables += [outcomes(judge, attacked, control, measures) for judge in judges]

    own = [table for table in tables if table["evaluated_on"].iloc[0] == source.name]
    evaluation.worst_case = worst_case(own, [budget for budget in budgets if budget])
    evaluation.count(tables)
    return evaluation


@torch.inference_mode(False)
def score_set(
    models: Sequence[Named], data: Dataset, defenses: Mapping[str, Defense]
) -> Evaluation:
    """Classify clouds that were attacked before, by pointprobe or by another tool."""
    if data.labels is None:
        raise InputError(
            f"{data.name} has no labels, so nothing counts as a success; give --labels"
        )
    provenance = data.provenance or {}
    seed = provenance.get("seed", 0)
    measures = {} if data.clean is None else distances(data.clean, data.points)
    evaluation = Evaluation(_settings(provenance.get("victim", {"name": "unknown"}), data, seed))
    control, tables = _control(data, measures, seed), []
    for model in models:
        with subject(*model, data) as scored:
            # Without clean clouds, low accuracy may be the attack's doing.
            evaluation.doubts += [] if data.clean is None else check_model(scored, data, stop=False)
            judges = [scored, *(scored.behind(*entry, seed) for entry in defenses.items())]
            tables += [outcomes(judge, data, control, measures) for judge in judges]
    if provenance.get("model_labelled"):
        evaluation.notes.append("The set is model-labelled, by its victim.")
    if data.clean is None:
        up = data.frame.up if data.frame else "z"
        evaluation.notes.append(
            f"{data.name} has no clean clouds to check the set-up on; it was read as {up} up."
        )
    evaluation.count(tables)
    return evaluation


def _settings(victim: dict[str, Any], data: Dataset, seed: int) -> dict[str, Any]:
    return {
        "format_version": 1,
        "versions": {name: version(name) for name in ("pointprobe", "torch", "numba", "numpy")},
        "victim": victim,
        "data": {
            "name": data.name,
            "synthetic": data.synthetic,
            "clouds": len(data),
            "sha256": data.digest(),
        },
        "seed": int(seed),
    }


def _provenance(
    evaluation: Evaluation, attack: Attack, key: tuple[str, str, str]
) -> dict[str, Any]:
    return {
        **evaluation.settings,
        **dict(zip(("attack", "budget", "through"), key, strict=True)),
        "settings": attack.settings(),
        "synthetic": evaluation.settings["data"]["synthetic"],
    }


def _control(attacked: Dataset, measured: dict[str, Tensor], seed: int) -> list[Tensor] | None:
    if attacked.clean is None or measured["l2"].isnan().any():
        return None
    return noise_control(attacked.clean, attacked.points, seed)
