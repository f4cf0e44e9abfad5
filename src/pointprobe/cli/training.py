"""`train`."""

from pathlib import Path
from shlex import quote
from typing import Annotated, Any

from typer import Argument, Option

from . import options


def train(
    architecture: Annotated[str, Argument(help="A model of `pointprobe list`.")],
    data: options.Data,
    out: Annotated[Path, Option(help="A new .safetensors file.")],
    epochs: Annotated[int | None, Option(help="Default: the recipe's.", show_default=False)] = None,
    start: Annotated[
        str | None,
        Option(help="Go on from these weights: a bundled name or a file.", show_default=False),
    ] = None,
    seed: options.Seed = 0,
    limit: Annotated[
        int | None, Option(help="Use at most this many clouds of each split.", show_default=False)
    ] = None,
    points: Annotated[int, Option(help="Resample each cloud to this many points.")] = 1024,
    up: options.Up = None,
    labels: options.Labels = None,
    classes: options.Classes = None,
) -> None:
    """Train a classifier or an auto-encoder. The same command resumes an interrupted run."""
    from tqdm import tqdm

    from .. import training
    from ..data.loading import load_splits

    training.plan(architecture, out, epochs)
    reading: dict[str, Any] = {
        "points": points,
        "up": up,
        "labels": labels,
        "classes": classes or [],
    }
    splits = load_splits(data, limit, **reading)
    given = [
        ("limit", limit),
        ("up", up),
        ("labels", labels and labels.name),
        ("points", None if points == 1024 else points),
    ]
    given += [("class", name) for name in classes or []]
    data_options = "".join(f" --{flag} {quote(str(value))}" for flag, value in given if value)
    with tqdm(desc=architecture, unit="step", leave=False, disable=None) as bar:

        def progress(done: int, total: int, line: str | None) -> None:
            bar.total = total
            bar.update(done - bar.n)
            if line:
                bar.write(line)

        network = training.train(
            architecture,
            splits["train"],
            out,
            validation=splits.get("validation"),
            test=splits.get("test"),
            epochs=epochs,
            start=start,
            seed=seed,
            data_options=data_options,
            progress=progress,
        )
    assert network.card
    print(
        *(f"{name}: {value:.4g}" for name, value in network.card.metrics.items()),
        f"Wrote {out}",
        sep="\n",
    )
