"""`train`."""

import os
from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import Annotated, Any

from typer import Argument, Option

from . import options
from .hardening import conclude, foretelling
from .options import ModelOptions, with_model_options
from .running import training_progress


@with_model_options
def train(
    model_options: ModelOptions,
    architecture: Annotated[
        str, Argument(help="A model of `pointprobe list`, or your own as FILE.py:NAME.")
    ],
    data: options.Data,
    out: Annotated[Path, Option(help="A new .safetensors file.")],
    epochs: Annotated[int | None, Option(help="Default: the recipe's.", show_default=False)] = None,
    start: Annotated[
        str | None,
        Option(help="Go on from these weights: a bundled name or a file.", show_default=False),
    ] = None,
    adversarial: Annotated[
        str | None,
        options.text("Mix in fresh attacks on every batch, or a set made once.", "online|fixed"),
    ] = None,
    attack: Annotated[
        str | None, options.text("Default: quick attacks online, 3d-adv if fixed.", "TEXT")
    ] = None,
    budget: Annotated[
        list[str] | None,
        options.text(
            "What to harden against; repeats. Default: linf=0.05, l2=1.8 and points=100 online, "
            "linf=0.18 if fixed.",
            "TEXT",
        ),
    ] = None,
    corruption: Annotated[
        list[str] | None,
        options.text(
            "To harden against; repeats. Default, with no --budget: modelnet40-c.", "TEXT"
        ),
    ] = None,
    examples: Annotated[
        int | None, options.text("How many fixed examples. Default: 2000.", "N")
    ] = None,
    compare: Annotated[
        int,
        Option(help="After online hardening, compare before and after on this many test clouds."),
    ] = 100,
    victim: Annotated[
        str | None,
        options.text("What lg-gan or learned-ae must fool; takes the model options.", "MODEL"),
    ] = None,
    settings: options.Set = None,
    seed: options.Seed = 0,
    limit: Annotated[
        int | None, Option(help="Use at most this many clouds of each split.", show_default=False)
    ] = None,
    points: Annotated[
        int | None, options.text("Resample each cloud to this many. Default: 1024.", "N")
    ] = None,
    up: options.Up = None,
    labels: options.Labels = None,
    classes: options.Classes = None,
    ignore: options.Ignore = None,
    device: options.Device = "auto",
    check: Annotated[
        bool, Option(help="Stop if your model seems to want another up axis, scale or class order.")
    ] = True,
) -> None:
    """Train or harden a network. The same command resumes an interrupted run."""
    # Before PyTorch allocates anything. A batch through the user's own layers takes fresh memory
    # at every step, and faulting that in by small pages can take over half of the time.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    import numpy as np

    from .. import training
    from ..architectures.network import DESIGN_POINTS
    from ..data.features import NORMAL
    from ..data.loading import load_splits
    from ..data.splits import balanced_sample
    from ..errors import InputError, check_whole
    from ..models import adapt, load_model
    from ..studies.checks import check_before_training
    from ..training.entry import adversary_of
    from ..training.loop import began_in_format_1
    from ..user_code import parse_arguments

    model: Any = architecture
    if ":" in architecture or Path(architecture).is_file():
        model = model_options.load(architecture, points, device)
    elif victim is None and replace(model_options, features=None) != ModelOptions():
        raise InputError(f"{architecture} is built in, and takes no model options; see --start")
    is_named = isinstance(model, str) and victim is None
    features = model_options.features.split(",") if is_named and model_options.features else []
    check_whole("--compare", compare, 0)
    changes = parse_arguments(settings or [])
    threats = adversarial, attack, budget, examples, corruption or []
    adversary = adversary_of(model, out, points or DESIGN_POINTS, *threats)
    recipe = training.plan(model, out, epochs, start, adversary, victim is not None, changes)
    opponent: Any = victim
    if victim is not None and model_options != ModelOptions():
        opponent = model_options.load(victim, points, device)
    reading: dict[str, Any] = {
        "points": points,
        "default_points": 1024,
        "up": up,
        "labels": labels,
        "classes": classes or [],
        "ignore": ignore or [],
    }
    hold_out = not began_in_format_1(out.with_suffix(".checkpoint"))
    splits = load_splits(data, limit, hold_out=hold_out, **reading)
    if check and adversary and not isinstance(model, str):
        check_before_training(architecture, adapt(model), splits["train"])
    given = [
        ("limit", limit),
        ("up", up),
        ("labels", labels and labels.name),
        ("points", None if points == 1024 else points),
    ]
    given += [("class", name) for name in classes or []]
    given += [("ignore", name) for name in ignore or []]
    data_options = "".join(f" --{flag} {quote(str(value))}" for flag, value in given if value)
    available, stages = len(splits["train"].points[0]), range(recipe.epochs)
    sizes = [recipe.points(available, epoch / recipe.epochs) for epoch in stages]
    with training_progress(architecture) as progress:
        network = training.train(
            model,
            splits["train"],
            out,
            validation=splits.get("validation"),
            test=splits.get("test"),
            epochs=epochs,
            start=start,
            adversarial=adversarial,
            attack=attack,
            budget=budget,
            corruptions=corruption or [],
            examples=examples,
            victim=opponent,
            features=features,
            settings=changes,
            device=device,
            seed=seed,
            data_options=data_options,
            progress=foretelling(progress, sizes) if adversary else progress,
        )
    metrics = getattr(getattr(network, "card", None), "metrics", {})
    print(*(f"{name}: {value:.4g}" for name, value in metrics.items()), f"Wrote {out}", sep="\n")

    held_out = splits.get("test") or splits.get("validation")
    is_trained = start is not None or not isinstance(model, str)
    if adversary and adversary.is_watched and is_trained and compare and held_out:
        kinds = np.zeros(len(held_out), int) if held_out.labels is None else held_out.labels.numpy()
        clouds = held_out.select(balanced_sample(kinds, compare, seed))
        models = {"original": model if start is None else load_model(start), "hardened": network}
        command = f"pointprobe train robust --data {quote(data)}{data_options}"
        if taken := [n for n in adapt(network).interface.features or () if n not in NORMAL]:
            command += f" --features {quote(','.join(taken))}"
        command += "".join(f" --budget {given}" for given in budget or [])
        command += f" --out {quote(str(out.with_stem(f'{out.stem}-robust')))}"
        folder = out.with_suffix(".comparison")
        conclude(models, clouds, adversary, folder, command, seed=seed, device=device)
