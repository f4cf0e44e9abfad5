"""The jobs that the command line offers, as functions that take names or objects alike."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from .attacks import Adv3D, Attack, Budget, Linf
from .attacks.budgets import parse_budget
from .attacks.registry import parse_attack
from .data import Dataset, load_data
from .defenses import Defense, load_defense
from .errors import InputError, check_whole
from .files import check_unused, check_writable
from .models.network import DESIGN_POINTS
from .reporting import Report
from .studies.evaluation import Evaluation, Observer, run_attacks, score_set
from .studies.subjects import ModelLike, Named, distinct, resolved

DataLike = Dataset | str | PathLike[str]
DefenseLike = str | Callable[..., Any]
Folder = str | PathLike[str] | None

DEFAULT_ATTACK = Adv3D(keep="strongest")
DEFAULT_BUDGET = Linf(0.04)


def evaluate(
    model: ModelLike = "pointnet",
    data: DataLike = "shapes",
    *,
    attacks: Sequence[Attack | str] = (),
    budgets: Sequence[Budget | str] = (),
    transfer: Sequence[ModelLike] | Mapping[str, ModelLike] = (),
    defenses: Sequence[DefenseLike] = (),
    target: Any = None,
    seed: int = 0,
    out: Folder = None,
    name: str | None = None,
    check: bool = True,
    observer: Observer | None = None,
) -> Report:
    """Run every attack at every budget on ``model``, and try the clouds on the ``transfer`` models.

    Each defence gets oblivious rows, from those clouds, and adaptive rows, from attacks through it.
    ``target`` is a class name or number, one number a cloud, "random" or "stored". ``out`` is a
    new folder for the results, and ``name`` is what they call the model. Without ``check``, a
    set-up that looks wrong is reported as a doubt instead of stopping the run.
    """
    check_whole("seed", seed, 0)
    chosen, limits = plan(attacks, budgets, out)
    guards = _defenses(defenses)

    size = len(data.points[0]) if isinstance(data, Dataset) else DESIGN_POINTS
    found, adapter = resolved(model, size)
    models = _named([(name or found, adapter)], transfer, size)
    if not isinstance(data, Dataset):
        data = load_data(data, points=adapter.interface.points, seed=seed)
    evaluation = run_attacks(
        models,
        data,
        chosen,
        limits,
        guards,
        target=target,
        seed=seed,
        check=check,
        observer=observer or Observer(),
    )
    return _report(evaluation, out)


def score(
    data: DataLike,
    models: Sequence[ModelLike] | Mapping[str, ModelLike],
    *,
    defenses: Sequence[DefenseLike] = (),
    out: Folder = None,
) -> Report:
    """Classify a saved adversarial set with each model, moving and resampling nothing."""
    _check_out(out)
    if not isinstance(data, Dataset):
        data = load_data(data, normalise=False)
    if not (named := _named([], models, len(data.points[0]))):
        raise InputError("name at least one model to score the clouds on")
    return _report(score_set(named, data, _defenses(defenses)), out)


def plan(attacks: Any, budgets: Any, out: Folder) -> tuple[list[Attack], list[Any]]:
    """The attacks and budgets as objects, after every check that needs no model or data."""
    chosen = [parse_attack(a) if isinstance(a, str) else a for a in _listed(attacks)] or [
        DEFAULT_ATTACK
    ]
    if wrong := [attack for attack in chosen if not isinstance(attack, Attack)]:
        raise InputError(f"an attack is a name or an object such as AdvPC(), not {wrong[0]!r}")
    labels = [attack.label for attack in chosen]
    if len(set(labels)) < len(labels):
        raise InputError(f"the attack {max(labels, key=labels.count)} is given twice")
    limits: list[Any] = [parse_budget(b) if isinstance(b, str) else b for b in _listed(budgets)]
    limits = list(dict.fromkeys(limits)) or [
        DEFAULT_BUDGET if any(a.needs_budget for a in chosen) else None
    ]
    for attack in chosen:
        attack.check(limits)
    _check_out(out)
    return chosen, limits


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


def _named(first: list[Named], others: Any, points: int) -> list[Named]:
    if isinstance(others, Mapping):
        models = first + [(name, resolved(model, points)[1]) for name, model in others.items()]
    else:
        models = first + [resolved(model, points) for model in _listed(others)]
    names = distinct([name for name, _ in models])
    return [(name, adapter) for name, (_, adapter) in zip(names, models, strict=True)]


def _defenses(sources: Any) -> dict[str, Defense]:
    sources = _listed(sources)
    names = [s if isinstance(s, str) else getattr(s, "__name__", type(s).__name__) for s in sources]
    return dict(zip(distinct(["none", *names])[1:], map(load_defense, sources), strict=True))


def _check_out(out: Folder) -> None:
    if out is not None:
        check_unused(Path(out))
        check_writable(Path(out))


def _report(evaluation: Evaluation, out: Folder) -> Report:
    report = Report(**vars(evaluation))
    if out is not None:
        report.save(Path(out))
    return report
