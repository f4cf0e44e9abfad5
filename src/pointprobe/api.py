"""The jobs that the command line offers, as functions that take names or objects alike."""

from collections.abc import Mapping, Sequence
from contextlib import chdir, suppress
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from .attacks import Attack, Budget
from .corruptions.published import published_sets
from .corruptions.registry import parse_corruptions
from .data import Dataset, load_data
from .data.loading import DataLike
from .data.saving import file_name
from .defenses.registry import DefenseLike
from .errors import InputError, check_whole
from .files import check_unused, check_writable
from .models.devices import check_device, own_device
from .pipeline.experiment import Experiment, Observer
from .pipeline.folders import (
    DifferentStudy,
    check_folder,
    earlier_manifest,
    is_from_another_release,
)
from .pipeline.measures import Measures
from .pipeline.migrations import read_manifest
from .pipeline.parts import ModelLike, Parts, as_spec, listed, named_defenses, named_models
from .pipeline.running import finished, outline
from .reporting import Report, load_run
from .studies.attacking import attack_experiment
from .studies.earlier import is_same_run
from .studies.grid import Grid
from .studies.published_corruptions import published_experiment
from .studies.scoring import scoring_experiment
from .studies.study import DEFAULT_ATTACK, Study, attacks_and_budgets, read_study, study_from

__all__ = ["estimate_study", "evaluate", "load_run", "run_study", "score"]

Folder = str | PathLike[str] | None
StudyLike = Study | Mapping[str, Any] | str | PathLike[str]


@torch.inference_mode(False)
def evaluate(
    model: ModelLike = "pointnet",
    data: DataLike = "shapes",
    *,
    attacks: Sequence[Attack | str] = (),
    budgets: Sequence[Budget | str] = (),
    corruptions: Sequence[str] = (),
    transfer: Sequence[ModelLike] | Mapping[str, ModelLike] = (),
    defenses: Sequence[DefenseLike] = (),
    adaptive: bool = True,
    target: Any = None,
    hide: str | int | None = None,
    confine: bool = False,
    measures: Measures = (),
    seed: int = 0,
    out: Folder = None,
    under: Folder = None,
    name: str | None = None,
    check: bool = True,
    device: str = "auto",
    scheduler: str | None = None,
    observer: Observer | None = None,
) -> Report:
    """Run every attack at every budget on a model, and count what happened.

    Args:
        model: What ``load_model`` takes, or a module or function from [B, N, 3] to logits.
        data: A ``Dataset``, or what ``load_data`` takes.
        attacks: Objects, or text such as "advpc,gamma=0.5". By default, the standard suite.
        budgets: Objects, or text such as "l2=1.8". By default, L∞ 0.04 or 100 points.
        corruptions: Text such as "modelnet-c", "lidar" or "jitter,severity=3". With any, only the
            attacks that are named run.
        transfer: Other models that classify the attacked clouds, perhaps by name in a dict.
        defenses: Each gets rows for the clouds made without it, and for attacks through it.
        adaptive: Whether to attack through each defence.
        target: A class's name or number, one number a cloud, "random", "others" or "stored".
        hide: For a segmenter, the class whose points are to lose their label, or to get that of
            ``target``. By default, attacks lower the mIoU.
        confine: Whether only the points of that class may move.
        measures: Further columns, perhaps by name in a dict: "curvature", "csd", "knn-distance",
            "uniformity", "emd", or a function of the attacked and the clean cloud, each
            [1, N, 3], that gives one number.
        seed: The same seed gives the same clouds.
        out: A folder for the results, where the same call resumes. Without it or ``under``,
            nothing is written.
        under: Where each set-up gets a folder of its own, if there is no ``out``.
        name: What the results call the model.
        check: Whether a set-up that looks wrong stops the run, or is reported as a doubt.
        device: "cpu", "cuda" or "auto", for the models that are given by name or file.
        scheduler: The address of a Dask cluster.
        observer: Told of findings, progress and the figures so far.

    Example:
        >>> import pointprobe as pp
        >>> data = pp.load_data("shapes", limit=2)
        >>> report = pp.evaluate("pointnet", data, attacks=["pgd"], budgets=[pp.L2(1.8)])
        >>> report.summary[["attack", "budget", "clouds"]].to_dict("records")
        [{'attack': 'pgd', 'budget': 'l2=1.8', 'clouds': 2}]
    """
    check_whole("seed", seed, 0)
    here = own_device(device, scheduler is not None)
    chosen, limits = plan(attacks, budgets, out, here, corruptions)
    spec, guards, observer = as_spec(model), named_defenses(defenses), observer or Observer()
    models = named_models([(name or spec.name(), spec)], transfer)
    parts = Parts(
        models,
        dict(zip(chosen, listed(attacks) or [DEFAULT_ATTACK], strict=False)),
        guards,
        here,
        device if scheduler else None,
    )
    if not isinstance(data, Dataset):
        data = load_data(data, default_points=spec.load(device=here).interface.points, seed=seed)
    victim, *others = models
    grid = Grid(
        [victim],
        chosen,
        limits,
        others,
        list(guards),
        [int(seed)],
        adaptive,
        corruptions=parse_corruptions(listed(corruptions)),
    )
    experiment = attack_experiment(
        parts,
        [grid],
        data,
        target=target,
        hide=hide,
        confine=confine,
        measures=measures,
        check=check,
        tell=observer.note,
    )
    if out is None and under is not None:
        stem = Path(under, f"{file_name(victim)}_{experiment.identity()[:8]}")
        return _run_in_free_folder(experiment, stem, observer, scheduler, ())
    return _run(experiment, None if out is None else Path(out), observer, scheduler, ())


@torch.inference_mode(False)
def run_study(
    study: StudyLike,
    out: str | PathLike[str],
    *,
    reuse: Sequence[str | PathLike[str]] = (),
    device: str = "auto",
    scheduler: str | None = None,
    observer: Observer | None = None,
    or_beside: bool = False,
) -> Report:
    """Run a grid of models, attacks, budgets, defences and seeds.

    Args:
        study: A TOML file, whose paths start at its own folder, or a dict of the same keys.
        out: A folder for the results, where the same call resumes.
        reuse: Other runs. Clouds that they hold are classified again, but not made again.
        device: "cpu", "cuda" or "auto".
        scheduler: The address of a Dask cluster.
        observer: Told of findings, progress and the figures so far.
        or_beside: If ``out`` holds a different study, use a numbered folder beside it.

    Example:
        >>> import pointprobe as pp
        >>> study = {"attacks": ["fgsm", "noise"], "data": {"source": "shapes", "limit": 2}}
        >>> pp.run_study(study, "run").summary["attack"].tolist()
        ['fgsm', 'noise']
    """
    here = own_device(device, scheduler is not None)
    study, home, folder, others = _prepared(study, out, reuse, here)
    observer, run = observer or Observer(), _run_in_free_folder if or_beside else _run
    with chdir(home):
        experiment = study.experiment(here, observer.note)
        experiment.parts.worker_device = device if scheduler else None
        return run(experiment, folder, observer, scheduler, others)


@torch.inference_mode(False)
def estimate_study(
    study: StudyLike,
    out: str | PathLike[str],
    *,
    reuse: Sequence[str | PathLike[str]] = (),
    device: str = "auto",
    or_beside: bool = False,
) -> str:
    """The sets of a study, and about how long ``run_study`` would take. Nothing is written.

    Args:
        study, out, reuse, device, or_beside: As for ``run_study``.

    Example:
        >>> import pointprobe as pp
        >>> study = {"attacks": ["fgsm"], "data": {"source": "shapes", "limit": 2}}
        >>> "1 set of 2 clouds" in pp.estimate_study(study, "run")
        True
    """
    study, home, folder, others = _prepared(study, out, reuse, device)
    with chdir(home):
        experiment = study.experiment(device, lambda _: None)
        for candidate in _numbered(folder) if or_beside else ():
            with suppress(DifferentStudy):
                return outline(experiment, candidate, others)
        return outline(experiment, folder, others)


@torch.inference_mode(False)
def score(
    data: DataLike,
    models: Sequence[ModelLike] | Mapping[str, ModelLike],
    *,
    defenses: Sequence[DefenseLike] = (),
    measures: Measures = (),
    out: Folder = None,
    device: str = "auto",
) -> Report:
    """Classify a saved adversarial set with each model, moving and resampling nothing.

    Args:
        data: A ``Dataset`` or a file, ours or another tool's, of labelled clouds [N, 3]; or
            the folder of ModelNet-C's or ModelNet40-C's published files.
        models: What ``evaluate`` takes as its model, perhaps by name in a dict.
        defenses: Each is put before each model too.
        measures: As for ``evaluate``.
        out: A new folder for tables and a report.
        device: "cpu", "cuda" or "auto".

    Example:
        >>> import pointprobe as pp
        >>> pp.save_set(pp.load_data("shapes", limit=2), "clouds.npz")
        >>> pp.score("clouds.npz", ["pointnet"], defenses=["sor"]).summary["defense"].tolist()
        ['none', 'sor']
    """
    check_device(device)
    if out is not None:
        check_unused(Path(out))
        check_writable(Path(out))
    if not (named := named_models([], models)):
        raise InputError("name at least one model to score the clouds on")
    parts = Parts(named, {}, named_defenses(defenses), device)
    if isinstance(data, Dataset):
        experiment = scoring_experiment(parts, data, measures)
    elif published := published_sets(Path(data).expanduser()):
        if measures:
            raise InputError("a measure has no effect on corruptions")
        experiment = published_experiment(parts, published)
    else:
        experiment = scoring_experiment(parts, load_data(data, normalise=False), measures)
    report = _run(experiment, None, Observer(), None, ())
    if out is not None:
        report.save(Path(out))
    return report


def plan(
    attacks: Any, budgets: Any, out: Folder, device: str, corruptions: Any = ()
) -> tuple[dict[str, Attack], list[Any]]:
    """The attacks by label, and the budgets, after every check that needs no model or data."""
    check_device(device)
    planned = attacks_and_budgets(listed(attacks), listed(budgets), listed(corruptions))
    if out is not None:
        check_folder(Path(out))
    return planned


def _prepared(
    study: StudyLike, out: Any, reuse: Sequence[Any], device: str
) -> tuple[Study, Path, Path, list[Path]]:
    """The study, the folder at which its paths start, and the absolute folders of the runs."""
    home = Path.cwd()
    if isinstance(study, str | PathLike):
        home = Path(study).parent
        study = read_study(Path(study))
    elif not isinstance(study, Study):
        study = study_from(dict(study))
    check_device(device)
    check_folder(Path(out))
    for other in listed(reuse):
        read_manifest(Path(other))
    return study, home, Path(out).absolute(), [Path(other).absolute() for other in listed(reuse)]


def _numbered(folder: Path) -> Any:
    return (folder if n == 1 else folder.with_name(f"{folder.name}-{n}") for n in count(1))


def _run_in_free_folder(experiment: Experiment, folder: Path, *running: Any) -> Report:
    """In the first of ``folder``, ``folder-2`` and so on that holds no different study."""
    for candidate in _numbered(folder):
        with suppress(DifferentStudy):
            return _run(experiment, candidate, *running)
    raise AssertionError


def _run(
    experiment: Experiment,
    folder: Path | None,
    observer: Observer,
    scheduler: str | None,
    reuse: Sequence[Path],
) -> Report:
    earlier = earlier_manifest(folder)
    if folder and earlier and is_from_another_release(experiment.manifest, earlier):
        with suppress(InputError):
            if isinstance(then := load_run(folder), Report) and is_same_run(experiment, then):
                made_by = earlier.versions["pointprobe"]
                observer.note(f"pointprobe {made_by} made this run, which is shown as it stands.")
                return then
    with finished(experiment, folder, observer, scheduler=scheduler, reuse=reuse) as results:
        report = Report.of(results)
        if folder is not None:
            report.write(folder)
    return report
