"""The jobs that the command line offers, as functions that take names or objects alike."""

from collections.abc import Mapping, Sequence
from contextlib import chdir
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from .attacks import Attack, Budget
from .data import Dataset, load_data
from .data.loading import DataLike
from .data.saving import file_name
from .defenses.registry import DefenseLike
from .errors import InputError, check_whole
from .files import check_unused, check_writable
from .models.devices import check_device
from .reporting import Report, load_run
from .studies.bench import Bench, ModelLike, as_source, listed, named_defenses, named_models
from .studies.experiment import Experiment, Observer
from .studies.grid import Grid
from .studies.manifest import read_manifest
from .studies.running import finished, outline
from .studies.scoring import score_set
from .studies.store import check_folder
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
    transfer: Sequence[ModelLike] | Mapping[str, ModelLike] = (),
    defenses: Sequence[DefenseLike] = (),
    adaptive: bool = True,
    target: Any = None,
    seed: int = 0,
    out: Folder = None,
    under: Folder = None,
    name: str | None = None,
    check: bool = True,
    device: str = "auto",
    scheduler: str | None = None,
    observer: Observer | None = None,
) -> Report:
    """Run every attack at every budget on ``model``, and try the clouds on the ``transfer`` models.

    Each defence gets oblivious rows, from those clouds, and adaptive rows, from attacks through it.
    ``target`` is a class name or number, one number a cloud, "random", "others" or "stored".
    ``out`` is a folder for the results, where the same call resumes; or else they get a folder of
    their own ``under`` another. ``name`` is what they call the model. Without ``check``, a set-up
    that looks wrong is reported as a doubt instead of stopping the run.
    """
    check_whole("seed", seed, 0)
    chosen, limits = plan(attacks, budgets, out, device)
    source, guards = as_source(model), named_defenses(defenses)
    models = named_models([(name or source.name(), source)], transfer)
    bench = Bench(models, listed(attacks) or [DEFAULT_ATTACK], guards, Path.cwd(), device)
    if not isinstance(data, Dataset):
        data = load_data(data, points=source.load().interface.points, seed=seed)
    victim, *others = models
    grid = Grid([victim], chosen, limits, others, list(guards), [int(seed)], adaptive)
    experiment = Experiment(bench, [grid], data, target=target, check=check)
    if out is None and under is not None:
        out = Path(under, f"{file_name(victim)}_{experiment.identity()[:8]}")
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
) -> Report:
    """Run a study file, or a dict of its keys, in the folder ``out``, where the same call resumes.

    Jobs that the runs in ``reuse`` have done are not done again.
    """
    study, home, folder, others = _prepared(study, out, reuse, device)
    with chdir(home):
        return _run(_experiment(study, device), folder, observer, scheduler, others)


@torch.inference_mode(False)
def estimate_study(
    study: StudyLike,
    out: str | PathLike[str],
    *,
    reuse: Sequence[str | PathLike[str]] = (),
    device: str = "auto",
) -> str:
    """The grid, and about how long ``run_study`` would take. Nothing is written."""
    study, home, folder, others = _prepared(study, out, reuse, device)
    with chdir(home):
        return outline(_experiment(study, device), folder, others)


def score(
    data: DataLike,
    models: Sequence[ModelLike] | Mapping[str, ModelLike],
    *,
    defenses: Sequence[DefenseLike] = (),
    out: Folder = None,
    device: str = "auto",
) -> Report:
    """Classify a saved adversarial set with each model, moving and resampling nothing."""
    check_device(device)
    if out is not None:
        check_unused(Path(out))
        check_writable(Path(out))
    if not isinstance(data, Dataset):
        data = load_data(data, normalise=False)
    if not (named := named_models([], models)):
        raise InputError("name at least one model to score the clouds on")
    for source in named.values():
        source.load(len(data.points[0]))
    report = Report.of(
        score_set(Bench(named, [], named_defenses(defenses), Path.cwd(), device), data)
    )
    if out is not None:
        report.save(Path(out))
    return report


def plan(attacks: Any, budgets: Any, out: Folder, device: str) -> tuple[list[Attack], list[Any]]:
    """The attacks and budgets as objects, after every check that needs no model or data."""
    check_device(device)
    planned = attacks_and_budgets(listed(attacks), listed(budgets))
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


def _experiment(study: Study, device: str) -> Experiment:
    experiment = study.experiment(device)
    experiment.manifest |= {"title": study.title, "paper": study.paper}
    return experiment


def _run(
    experiment: Experiment,
    folder: Path | None,
    observer: Observer | None,
    scheduler: str | None,
    reuse: Sequence[Path],
) -> Report:
    running = finished(experiment, folder, observer or Observer(), scheduler=scheduler, reuse=reuse)
    with running as evaluation:
        report = Report.of(evaluation)
        if folder is not None:
            report.write(folder)
    return report
