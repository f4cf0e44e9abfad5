"""`run`, `reproduce` and `report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from ..errors import InputError, look_up
from . import options
from .running import announce, conclude, guard, threshold, training_progress, watching

if TYPE_CHECKING:
    from ..api import StudyLike

Out = Annotated[
    Path | None,
    options.text(
        "The run folder, where the same command resumes. Default: pointprobe-runs/NAME.", "RUN"
    ),
]


def run(
    study: Annotated[Path, Argument(help="A .toml file; its paths start at its own folder.")],
    out: Out = None,
    dry_run: options.DryRun = False,
    reuse: options.Reuse = None,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    fail_under: options.FailUnder = None,
) -> None:
    """Run a grid of models, attacks, budgets, defences and seeds."""
    if dry_run and fail_under:
        raise InputError("a dry run measures nothing, so it takes no --fail-under")
    settings = {"reuse": reuse or [], "device": device, "or_beside": out is None}
    _run(
        study,
        out or options.RUNS / study.stem,
        dry_run,
        scheduler,
        threshold(fail_under),
        **settings,
    )


def reproduce(
    name: Annotated[str, Argument(help="An experiment of `pointprobe list`.")],
    data: Annotated[
        str | None,
        options.text("Another form of ModelNet40. Default: that of the manual's figures.", "DATA"),
    ] = None,
    limit: Annotated[int | None, options.text("Attack or generate fewer clouds.", "N")] = None,
    model: Annotated[
        list[str] | None, options.text("Attack only this victim; repeats.", "NAME")
    ] = None,
    training_data: Annotated[
        str | None, options.text("For adversarial training. Default: --data.", "DATA")
    ] = None,
    training_limit: Annotated[int | None, options.text("Train on fewer clouds.", "N")] = None,
    out: Out = None,
    dry_run: options.DryRun = False,
    reuse: options.Reuse = None,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
) -> None:
    """Run an experiment of the papers. It prints our figures beside any published ones."""
    from ..studies.generative.plan import PAPER_PLANS
    from ..studies.papers import STUDIES, paper_study

    out, or_beside = out or options.RUNS / name, out is None
    look_up("experiment", name, {**STUDIES, **PAPER_PLANS})
    if name in PAPER_PLANS:
        if training_data:
            raise InputError(f"{name} trains on --data, so it takes no --training-data")
        from ..generating import run_plan

        plan, data = PAPER_PLANS[name].reduced(model or [], limit), data or "modelnet40-aligned"
        with training_progress(name) as progress:
            running = {"reuse": reuse or [], "scheduler": scheduler, "dry_run": dry_run}
            announce(
                run_plan(plan, data, training_limit, out, device, progress=progress, **running)
            )
        return
    study = paper_study(name, data, limit, model or [], training_data, training_limit)
    _run(
        study, out, dry_run, scheduler, None, reuse=reuse or [], device=device, or_beside=or_beside
    )


def _run(
    study: "StudyLike",
    out: Path,
    dry_run: bool,
    scheduler: str | None,
    least: float | None,
    **settings: Any,
) -> None:
    from .. import api

    if dry_run:
        print(api.estimate_study(study, out, **settings))
        return
    with watching() as observer:
        results = api.run_study(study, out, scheduler=scheduler, observer=observer, **settings)
    conclude(results, least)


def report(
    runs: Annotated[list[Path], Argument(help="A run folder, or two: before and after.")],
    out: Annotated[
        Path | None, options.text("For two runs, a new page. Default: one in the second.", "FILE")
    ] = None,
    name: Annotated[
        list[str] | None,
        options.text(
            "What the tables in paper/ call a model, attack, defence or measure; repeats.",
            "LABEL=NAME",
        ),
    ] = None,
    fail_under: options.FailUnder = None,
) -> None:
    """Redraw a run's report, or set two runs side by side."""
    from ..data.saving import file_name
    from ..files import atomic, check_unused
    from ..pipeline.folders import locked
    from ..reporting import Report, load_run
    from ..reporting.comparison import Comparison
    from ..reporting.paper_tables import keep_names

    least = threshold(fail_under)
    if len(runs) > 2 or (out and len(runs) == 1):
        raise InputError("give one run, or two with any --out")
    if out:
        check_unused(out)
    *earlier, latest = map(load_run, runs)
    if (earlier or least is not None) and not all(
        isinstance(r, Report) for r in (*earlier, latest)
    ):
        raise InputError("generated clouds have no accuracy to compare or guard")
    if name and (earlier or not isinstance(latest, Report)):
        raise InputError("--name is for the tables of one run of attacks or corruptions")
    if not earlier:
        with locked(runs[0]):
            if name:
                keep_names(latest, runs[0], name)
            latest.draw(runs[0])
        conclude(latest, least)
        return
    comparison = Comparison(earlier[0], latest)
    out = out or runs[1] / f"compared_with_{file_name(runs[0].resolve().name)}.html"
    with atomic(out) as scratch:
        scratch.write_text(comparison.html(), encoding="utf-8")
    print(f"{comparison}\n\nReport: {out}")
    guard(latest, least)
