"""`evaluate`, and the commands that reuse its clouds."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..errors import InputError
from ..wording import counted
from . import options
from .options import ModelOptions, with_model_options
from .running import conclude, threshold, watching

SavedSet = Annotated[Path, Argument(help="A file from a run's clouds/ folder, or another tool's.")]
Measures = Annotated[
    list[str] | None,
    options.text(
        "A further column: curvature, csd, knn-distance, uniformity, emd or FILE.py:FUNCTION; "
        "repeats.",
        "TEXT",
    ),
]


@with_model_options
def evaluate(
    model_options: ModelOptions,
    model: options.Model = "pointnet",
    data: options.Data = "shapes",
    attack: Annotated[
        list[str] | None,
        Option(
            help="NAME or FILE.py:CLASS, then any ,SETTING=VALUE; repeats. "
            "Default: the standard suite.",
            show_default=False,
        ),
    ] = None,
    budget: Annotated[
        list[str] | None,
        Option(
            help="linf=E, l2=E, point-l2=E or points=N; repeats. E may be a length, "
            "as in 2cm. Default: linf=0.04.",
            show_default=False,
        ),
    ] = None,
    corruption: Annotated[
        list[str] | None,
        options.text(
            "NAME, modelnet-c or modelnet40-c, then any ,severity=1 to 5; repeats. "
            "With it, only the attacks that are named run.",
            "TEXT",
        ),
    ] = None,
    transfer: options.Transfer = None,
    defense: options.Defenses = None,
    adaptive: options.Adaptive = True,
    target: Annotated[
        str | None,
        Option(
            help="Aim at this class, or at 'random', 'stored' or all 'others'.", show_default=False
        ),
    ] = None,
    hide: Annotated[
        str | None,
        options.text("For a segmenter: make this class vanish, or become the --target.", "CLASS"),
    ] = None,
    confine: Annotated[
        bool, Option("--confine", help="Move only the points of the class to hide.")
    ] = False,
    measure: Measures = None,
    limit: Annotated[
        int | None, Option(help="Attack a class-balanced sample of this size.", show_default=False)
    ] = None,
    seed: options.Seed = 0,
    out: Annotated[
        Path | None,
        Option(
            help="Where the same command resumes. Default: a folder in pointprobe-runs/.",
            show_default=False,
        ),
    ] = None,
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
    fail_under: options.FailUnder = None,
) -> None:
    """Run the attacks that you choose on a model. It writes tables, clouds and a report."""
    from .. import api
    from ..models.devices import own_device

    least = threshold(fail_under)
    here = own_device(device, scheduler is not None)
    attacks, _ = api.plan(attack or [], budget or [], out, here, corruption or [])
    if least is not None and not attacks:
        raise InputError("--fail-under counts attacks, not corruptions; add --attack standard")
    victim = model_options.source(model)
    reading = {"up": up, "labels": labels, "classes": classes or [], "unit": unit, "seed": seed}
    reading["ignore"] = ignore or []
    clouds = options.unseen_clouds(victim.load(points, here), data, split, limit, points, **reading)
    with watching() as observer:
        report = api.evaluate(
            victim,
            clouds,
            attacks=attack or [],
            budgets=budget or [],
            corruptions=corruption or [],
            transfer=transfer or [],
            defenses=defense or [],
            adaptive=adaptive,
            target=target,
            hide=hide,
            confine=confine,
            measures=measure or [],
            seed=seed,
            out=out,
            under=options.RUNS,
            check=check,
            device=device,
            scheduler=scheduler,
            observer=observer,
        )
    conclude(report, least)


@with_model_options
def score(
    model_options: ModelOptions,
    clouds: Annotated[
        Path,
        Argument(
            help="A file from a run's clouds/ folder, another tool's, "
            "or the folder of ModelNet-C or ModelNet40-C."
        ),
    ],
    model: Annotated[
        list[str], Option(help=f"{options.MODEL_HELP} Repeats; model options go to the first.")
    ],
    out: Annotated[Path | None, Option(help="A new folder for tables and a report.")] = None,
    defense: options.Defenses = None,
    measure: Measures = None,
    up: options.Up = None,
    labels: options.Labels = None,
    device: options.Device = "auto",
) -> None:
    """Classify saved adversarial clouds with any model. Nothing is attacked again."""
    from .. import api
    from ..corruptions.published import published_sets
    from ..data import load_data
    from ..pipeline.parts import as_spec, distinct

    is_benchmark = published_sets(clouds) is not None
    if is_benchmark and (up or labels):
        raise InputError("the published sets are y up and have labels; give no --up or --labels")
    data = clouds if is_benchmark else load_data(clouds, up=up, labels=labels, normalise=False)
    models: list[Any] = [model_options.source(model[0]), *model[1:]]
    names = distinct([as_spec(source).name() for source in model])
    report = api.score(
        data,
        dict(zip(names, models, strict=True)),
        defenses=defense or [],
        measures=measure or [],
        out=out,
        device=device,
    )
    print(*report.notes, report, sep="\n")


def export(
    clouds: SavedSet,
    out: Annotated[Path, Option(help="A new .npz or .h5 file, or a new folder for PLY files.")],
) -> None:
    """Write adversarial clouds in their data's own axes and units."""
    from ..data import load_data, save_set

    data = load_data(clouds, normalise=False)
    save_set(data, out)
    print(f"Wrote {counted(len(data), 'cloud')} to {out}")
