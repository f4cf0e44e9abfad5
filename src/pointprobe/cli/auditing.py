"""`audit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..errors import InputError, look_up
from . import options
from .options import ModelOptions, with_model_options
from .running import announce, fail, threshold, watching


@with_model_options
def audit(
    model_options: ModelOptions,
    model: options.Model = "pointnet",
    data: options.Data = "shapes",
    out: Annotated[
        Path | None,
        options.text("Where the same command resumes. Default: one in pointprobe-runs/.", "FOLDER"),
    ] = None,
    fail_under: Annotated[
        list[str] | None,
        options.text(
            "Exit with status 3 if the accuracy under any attack, or under this threat of the "
            "scorecard, is lower; repeats.",
            "[THREAT=]PERCENT",
        ),
    ] = None,
    limit: Annotated[int, Option(help="Audit a class-balanced sample of this size.")] = 100,
    seed: options.Seed = 0,
    split: Annotated[str, Option(help="test, validation or train.")] = "test",
    points: options.Points = None,
    up: options.Up = None,
    labels: options.Labels = None,
    classes: options.Classes = None,
    ignore: options.Ignore = None,
    unit: options.Unit = "m",
    check: Annotated[bool, Option(help="Stop if the set-up looks wrong.")] = True,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
) -> None:
    """Score a model against damage and attacks. It ends with what to try next."""
    from .. import auditing
    from ..models.devices import check_device, own_device
    from ..pipeline.folders import check_folder
    from ..pipeline.guard import audit_shortfall

    limits, here = _limits(fail_under or []), own_device(device, scheduler is not None)
    check_device(here)
    if out is not None:
        check_folder(out)
    victim = model_options.source(model)
    reading = {"up": up, "labels": labels, "classes": classes or [], "unit": unit, "seed": seed}
    reading["ignore"] = ignore or []
    clouds = options.unseen_clouds(victim.load(points, here), data, split, limit, points, **reading)
    with watching() as observer:
        report = auditing.audit(
            victim,
            clouds,
            seed=seed,
            out=out,
            under=options.RUNS,
            check=check,
            device=device,
            scheduler=scheduler,
            observer=observer,
        )
    announce(report)
    fail(audit_shortfall(report, limits) if limits else None)


def _limits(texts: list[str]) -> dict[str | None, float]:
    """By threat, with None for every attack."""
    from ..studies.audit import THREATS

    limits: dict[str | None, float] = {}
    for text in texts:
        name, _, percent = text.rpartition("=")
        if name:
            look_up("threat", name, dict.fromkeys(THREATS))
        if (name or None) in limits:
            raise InputError(f"--fail-under is given twice for {name or 'the attacks'}")
        limits[name or None] = threshold(percent) or 0.0
    return limits
