"""`classify`."""

import glob
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import options
from .options import ModelOptions, with_model_options


@with_model_options
def classify(
    model_options: ModelOptions,
    files: Annotated[list[Path], Argument(help="Clouds or meshes.")],
    model: options.Model = "dgcnn",
    top: Annotated[int, Option(min=1, help="How many classes to show for each cloud.")] = 1,
    points: options.Points = None,
    up: options.Up = None,
) -> None:
    """Print a model's prediction for each cloud or mesh."""
    from ..studies.classification import classify_files

    classifier = model_options.load(model, points)
    files = [found for file in files for found in _matches(file)]
    table, doubts = classify_files(classifier, files, points=points, up=up, top=top)
    print(table.to_string(index=False, float_format="{:.3f}".format), *doubts, sep="\n")


def _matches(file: Path) -> list[Path]:
    """Windows' shells leave a pattern such as *.ply to the program."""
    found = [] if file.exists() else sorted(glob.glob(str(file)))  # noqa: PTH207
    return [Path(name) for name in found] or [file]
