"""The one training loop. It saves a checkpoint after every epoch, and resumes from it."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import geometry
from ..data import Dataset, modelnet
from ..data.frames import turned
from ..errors import InputError, check_whole, look_up
from ..files import atomic, check_unused, check_writable
from ..models import load_model
from ..models.network import DESIGN_POINTS, Network
from ..models.weights import Card, build, halved, load_weights, save_weights
from .optimiser import optimisers
from .recipes import RECIPES, Recipe

# Called with the steps done, the steps in all and, when an epoch has ended, a line about it.
Progress = Callable[[int, int, str | None], None]


def train(
    architecture: str,
    data: Dataset,
    out: Path | str,
    *,
    validation: Dataset | None = None,
    test: Dataset | None = None,
    epochs: int | None = None,
    start: Path | str | None = None,
    seed: int = 0,
    data_options: str = "",
    progress: Progress = lambda *_: None,
) -> Network:
    """Train a network on ``data``, write it to ``out`` with its card, and return it as saved.

    The same call resumes an interrupted run, and ends with the weights of an uninterrupted one.
    The last epoch's weights are kept: ``validation`` and ``test`` are only measured.
    ``start`` is a bundled name or a weight file to go on from, for another cycle of the schedule.
    ``data_options`` says, for the card's command, how the data was read.
    """
    out = Path(out)
    recipe = plan(architecture, out, epochs)
    check_whole("seed", seed, 0)
    if len(data) < 2:
        raise InputError("training needs at least two clouds")
    names = data.class_names or tuple(map(str, range(int(_labels(data, recipe).max()) + 1)))

    command = (
        f"pointprobe train {architecture} --data {data.name}{data_options} "
        f"--epochs {recipe.epochs} --seed {seed} --out {out.name}"
    )
    checkpoint = out.with_suffix(".checkpoint")
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        network = build(architecture, len(names))
        if start is not None:
            earlier = _start_from(
                network, start, architecture, names if recipe.needs_labels else None
            )
            command = f"{earlier.command} && {command} --start {Path(start).name}"
            recipe = recipe.continued()
        settings = {"seed": seed, "command": command, "data": data.digest()}
        _fit(network, recipe, data, validation, checkpoint, settings | asdict(recipe), progress)

    network.load_state_dict(halved(network))
    metrics = {}
    for split, held_out in (("validation", validation), ("test", test)):
        if held_out is not None:
            for frame, turn in (("", False), (", turned", True)):
                name, value = measure(network, recipe, held_out, turn=turn)
                metrics[f"{split} {name}{frame}"] = round(value, 6)
    card = Card(
        architecture=architecture,
        class_names=names,
        points=_size(data),
        command=command,
        data=f"{data.name}: {len(data)} {'synthetic ' * data.synthetic}training clouds",
        data_licence=modelnet.LICENCE
        if data.class_names == modelnet.CLASS_NAMES and not data.synthetic
        else "not recorded",
        metrics=metrics,
    )
    save_weights(network, card, out)
    checkpoint.unlink()
    return load_weights(out, card)


def plan(architecture: str, out: Path, epochs: int | None) -> Recipe:
    """The recipe, after every check that needs no data."""
    recipe = look_up("architecture", architecture, RECIPES)
    recipe = recipe if epochs is None else replace(recipe, epochs=epochs)
    if out.suffix != ".safetensors":
        raise InputError(f"the name of a weight file ends in .safetensors, unlike {out}")
    check_unused(out)
    check_whole("epochs", recipe.epochs, 1)
    check_writable(out.parent)
    return recipe


def _start_from(
    network: Network, source: Path | str, architecture: str, names: tuple[str, ...] | None
) -> Card:
    earlier = load_model(source)
    card = getattr(earlier, "card", None)
    if card is None or card.architecture != architecture or names not in (None, card.class_names):
        raise InputError(f"{source} is not a {architecture} for these classes")
    network.load_state_dict(earlier.state_dict())
    return card


@torch.no_grad()
def measure(network: Network, recipe: Recipe, data: Dataset, *, turn: bool) -> tuple[str, float]:
    """The recipe's measure of quality, with clouds as they are or in the turned frame."""
    points = _stacked(data)
    if turn:
        points = turned(points, torch.Generator().manual_seed(0))
    network.eval()
    scores = [
        recipe.score(network(batch), batch, labels)
        for batch, labels in zip(points.split(32), _labels(data, recipe).split(32), strict=True)
    ]
    return scores[0][0], torch.cat([values for _, values in scores]).mean().item()


def _fit(
    network: Network,
    recipe: Recipe,
    data: Dataset,
    validation: Dataset | None,
    checkpoint: Path,
    settings: dict[str, Any],
    progress: Progress,
) -> None:
    steppers = optimisers(network, recipe.weight_decay, recipe.output_share)
    parts: list[Any] = [network, *steppers]
    first_epoch = _resume(checkpoint, settings, parts) if checkpoint.exists() else 0
    points, batches = _stacked(data), max(len(data) // recipe.batch_size, 1)
    labels, total = _labels(data, recipe), recipe.epochs * batches

    for epoch in range(first_epoch, recipe.epochs):
        sequence = np.random.SeedSequence([settings["seed"], epoch])
        torch.default_generator.manual_seed(int(sequence.generate_state(1)[0]))
        network.train()
        size = max(round(_size(data) * recipe.point_share(epoch / recipe.epochs)), 32)
        losses = []
        for step, batch in enumerate(
            torch.randperm(len(data)).tensor_split(batches), epoch * batches
        ):
            with geometry.low_precision():
                loss = recipe.loss(network, points[batch], labels[batch], size)
                losses.append(loss.item())
                if not np.isfinite(losses[-1]):
                    raise InputError(f"training diverged in epoch {epoch + 1}")
                network.zero_grad()
                loss.backward()
                for stepper in steppers:
                    for group in stepper.param_groups:
                        group["lr"] = recipe.rate((step + 0.5) / total) * group.get("share", 1)
                    stepper.step()
            progress(step + 1, total, None)

        with atomic(checkpoint) as scratch:
            states = [part.state_dict() for part in parts]
            saved = {
                "format_version": 1,
                "settings": settings,
                "epochs": epoch + 1,
                "states": states,
            }
            torch.save(saved, scratch)
        line = f"epoch {epoch + 1}/{recipe.epochs}: {size} points, loss {np.mean(losses):.4g}"
        if validation is not None:
            line += ", validation {} {:.4g}".format(
                *measure(network, recipe, validation, turn=False)
            )
        progress((epoch + 1) * batches, total, line)


def _resume(checkpoint: Path, settings: dict[str, Any], parts: list[Any]) -> int:
    try:
        saved = torch.load(checkpoint, weights_only=True)
        differing = [key for key in settings if saved["settings"][key] != settings[key]]
    except Exception as error:  # A damaged archive raises anything from EOFError to KeyError.
        raise InputError(f"{checkpoint} is not a readable training checkpoint") from error
    if differing:
        raise InputError(
            f"{checkpoint} belongs to a run with different {' and '.join(differing)}; "
            "repeat that run's command, or choose another name"
        )
    for part, state in zip(parts, saved["states"], strict=True):
        part.load_state_dict(state)
    return saved["epochs"]


def _stacked(data: Dataset) -> Tensor:
    if len(geometry.indices_by_size(data.points)) > 1:
        raise InputError("training needs clouds of equal size")
    return data.points if isinstance(data.points, Tensor) else torch.stack(list(data.points))


def _size(data: Dataset) -> int:
    return min(len(data.points[0]), DESIGN_POINTS)


def _labels(data: Dataset, recipe: Recipe) -> Tensor:
    if data.labels is None and recipe.needs_labels:
        raise InputError(f"{data.name} has no labels to train a classifier on")
    return torch.zeros(len(data), dtype=torch.int64) if data.labels is None else data.labels
