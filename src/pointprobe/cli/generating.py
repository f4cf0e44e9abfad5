"""`generate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ..errors import InputError
from . import options
from .options import ModelOptions, with_model_options
from .running import announce, training_progress


@with_model_options
def generate(
    model_options: ModelOptions,
    class_name: Annotated[str, Option("--class", help="The class to make.", metavar="NAME")],
    out: Annotated[Path, Option(help="A new folder, where the same command resumes.")],
    model: options.Model = "pointnet",
    data: Annotated[
        str | None, options.text("Real clouds of the class, such as 'modelnet40'.", "DATA")
    ] = None,
    target: Annotated[str | None, options.text("Make the model say this class.", "NAME")] = None,
    generator: Annotated[
        str, Option(help="A first stage: advgcgan-plus, the paper's advgcgan, or a weight file.")
    ] = "advgcgan-plus",
    samples: Annotated[int, Option(help="How many clouds to write.")] = 200,
    transfer: options.Transfer = None,
    defense: options.Defenses = None,
    adaptive: options.Adaptive = True,
    settings: options.Set = None,
    seed: options.Seed = 0,
    up: options.Up = None,
    labels: options.Labels = None,
    device: options.Device = "auto",
    dry_run: options.DryRun = False,
    reuse: options.Reuse = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Make clouds from noise that fool a model (AdvGCGAN). It writes a report on one class."""
    if data is None:
        raise InputError(
            "stage 2 keeps its clouds realistic by comparing them with real ones: give --data, "
            "such as 'modelnet40' (downloads 435 MB)"
        )
    from .. import generating
    from ..user_code import parse_arguments

    reading: dict[str, Any] = {"up": up, "labels": labels}
    with training_progress("stage 2") as progress:
        report = generating.generate(
            model_options.source(model),
            data,
            class_name,
            out,
            generator=generator,
            target=target,
            samples=samples,
            transfer=transfer or [],
            defenses=defense or [],
            adaptive=adaptive,
            settings=parse_arguments(settings or []),
            seed=seed,
            device=device,
            reading=reading,
            reuse=reuse or [],
            scheduler=scheduler,
            dry_run=dry_run,
            progress=progress,
        )
    announce(report)
