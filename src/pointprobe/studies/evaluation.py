"""The main job: attack one model, try the clouds on others, and count."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..attacks import AdvPC, Attack, Budget
from ..attacks.base import as_float32, checked_targets, cloud_random
from ..attacks.judge import distances
from ..attacks.noise import noise_control
from ..data import Dataset
from ..data.classes import positions_of
from ..errors import InputError
from ..models.adapter import Adapter
from ..models.network import Network
from ..models.probing import describe_interface
from .checks import check_autoencoder, check_model
from .outcomes import outcomes
from .rates import rate, summarise
from .subjects import Subject, subject

Named = tuple[str, Adapter]
# Keeps the draw of a random target apart from an attack's draws.
_TARGET_DRAW = 2**31 + 1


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
    # The adversarial clouds, by attack and budget.
    sets: dict[tuple[str, str], Dataset] = field(default_factory=dict)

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
        data = _prepared(data, models[0], target, seed, notes)
        subjects = [stack.enter_context(subject(*model, data)) for model in models]
        source = subjects[0]
        evaluation = Evaluation(_settings(source.record(), data, seed), notes)
        evaluation.settings["transfer"] = [other.record() for other in subjects[1:]]
        _check(evaluation, subjects, data, attacks, check)
        for line in evaluation.notes + evaluation.doubts:
            observer.note(line)
        observer.begin(len(data) * len(attacks) * len(budgets))

        tables, targets = [], source.renumbered(data.targets)
        for attack in attacks:
            results = attack.run(
                source.victim, source.labels, targets, budgets, seed, observer.advance
            )
            for budget, result in zip(budgets, results, strict=True):
                key = attack.label, str(budget or "none")
                record = {"attack": key[0], "budget": key[1], "settings": attack.settings()}
                provenance = evaluation.settings | record | {"synthetic": data.synthetic}
                attacked = replace(
                    data, points=result.points, clean=data.points, provenance=provenance
                )
                evaluation.sets[key] = attacked
                measures = result.distances | {"steps": result.steps}
                control = _control(attacked, result.distances, seed)
                tables.append(
                    outcomes(source, attacked, control, measures, result.predictions.cpu())
                )
                tables += [outcomes(other, attacked, control, measures) for other in subjects[1:]]

    own = [table for table in tables if table["evaluated_on"].iloc[0] == source.name]
    evaluation.worst_case = _worst_case(own, [budget for budget in budgets if budget])
    evaluation.count(tables)
    return evaluation


@torch.inference_mode(False)
def score_set(models: Sequence[Named], data: Dataset) -> Evaluation:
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
            tables.append(outcomes(scored, data, control, measures))
    if data.clean is None:
        up = data.frame.up if data.frame else "z"
        evaluation.notes.append(
            f"{data.name} lacks its clean clouds, so the set-up is unchecked: it was read as {up} up."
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


def _prepared(data: Dataset, model: Named, target: Any, seed: int, notes: list[str]) -> Dataset:
    """The data with labels, and with the targets asked for; clouds of their target's class go."""
    if data.labels is None:
        notes.append(f"The data has no labels, so it is model-labelled by {model[0]}.")
        with subject(*model, data) as labeller:
            data = replace(data, labels=labeller.labels, class_names=labeller.class_names)
    if target is None:
        return replace(data, targets=None)
    if not (isinstance(target, str) and target == "stored"):
        with subject(*model, data) as source:  # Targets may be any of the model's classes.
            data = replace(data, labels=source.labels, class_names=source.class_names, targets=None)
            data = replace(data, targets=_targets(target, source, seed))
    if data.targets is None:
        raise InputError(f"{data.name} stores no targets")
    other = np.asarray(data.targets != data.labels)
    if not other.any():
        raise InputError("every cloud already belongs to its target class")
    if not other.all():
        notes.append(
            f"{(~other).sum()} clouds already belong to their target class, and are left out."
        )
    return data.select(other)


def _targets(target: Any, source: Subject, seed: int) -> Tensor | None:
    count, classes = len(source.labels), len(source.class_names)
    if isinstance(target, str) and target == "random":
        steps = [
            cloud_random(seed, index, _TARGET_DRAW).integers(1, classes) for index in range(count)
        ]
        return (source.labels + torch.tensor(steps)) % classes
    if isinstance(target, str):
        (number,) = positions_of([target], source.class_names)
        if number < 0 and not target.isdigit():
            raise InputError(f"{source.name} has no class named {target!r}")
        target = number if number >= 0 else int(target)
    return checked_targets(target, count, classes)


def _check(
    evaluation: Evaluation,
    subjects: Sequence[Subject],
    data: Dataset,
    attacks: Sequence[Attack],
    stop: bool,
) -> None:
    for tested in subjects:
        adapter = tested.victim.adapter
        if not (isinstance(adapter.model, Network) and adapter.model.card):
            evaluation.notes.append(f"{tested.name} {describe_interface(adapter.interface)}.")
        evaluation.doubts += check_model(tested, data, stop=stop)
    rebuilding = {
        attack.autoencoder: attack
        for attack in attacks
        if isinstance(attack, AdvPC) and attack.gamma
    }
    for attack in rebuilding.values():
        text, poor = check_autoencoder(attack, subjects[0], data)
        (evaluation.doubts if poor else evaluation.notes).append(text)


def _control(attacked: Dataset, measured: dict[str, Tensor], seed: int) -> list[Tensor] | None:
    if attacked.clean is None or measured["l2"].isnan().any():
        return None
    return noise_control(attacked.clean, attacked.points, seed)


def _worst_case(tables: Sequence[pd.DataFrame], budgets: Sequence[Budget]) -> pd.DataFrame:
    """Accuracy under the union of attacks: any cloud within a budget counts against it."""
    rows = []
    for budget in budgets:
        clean = survives = tables[0]["clean_correct"].to_numpy(bool)
        for table in tables:
            within = table[budget.name.replace("-", "_")].to_numpy() <= budget.epsilon
            survives = survives & ~(within & ~table["correct"].to_numpy(bool))
        counts = rate("clean_accuracy", clean) | rate("robust_accuracy", np.asarray(survives))
        rows.append({"budget": str(budget), "clouds": len(clean), **counts})
    return pd.DataFrame(rows)
