"""`train`: from a name or the user's model, and data, to a weight file."""

import copy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from .. import geometry
from ..attacks import Attack, Budget
from ..data import Dataset, modelnet
from ..errors import InputError, check_whole, look_up
from ..files import atomic, check_unused, check_writable
from ..models import adapt, load_model
from ..models.borrowing import seeded, switch_mode
from ..models.classes import in_numbering_of
from ..models.network import DESIGN_POINTS, Network
from ..models.weights import Card, build, halved, load_weights, save_weights, weights_digest
from .hardening import Hardening, hardening
from .loop import Progress, Run, measure
from .recipes import OWN_MODEL, RECIPES, Recipe

_HARDENING_EPOCHS = {"online": 9, "fixed": 2}


def train(
    architecture: str | nn.Module,
    data: Dataset,
    out: Path | str,
    *,
    validation: Dataset | None = None,
    test: Dataset | None = None,
    epochs: int | None = None,
    start: Path | str | None = None,
    adversarial: str | None = None,
    attack: Attack | str | None = None,
    budget: Budget | str | None = None,
    examples: int | None = None,
    seed: int = 0,
    data_options: str = "",
    progress: Progress = lambda *_: None,
) -> nn.Module:
    """Train a network on ``data``, write it to ``out``, and return it as saved.

    ``architecture`` is a name, or your own classifier, of which a copy is trained further and its
    state dict written. ``start`` is a bundled name or a weight file for a name to go on from.
    ``adversarial`` is "online" or "fixed", with any ``attack``, ``budget`` and ``examples``.

    The same call resumes an interrupted run, and ends with the weights of an uninterrupted one.
    The last epoch's weights are kept: ``validation`` and ``test`` are only measured.
    ``data_options`` says, for the card's command, how the data was read.
    """
    out, adversary = Path(out), hardening(adversarial, attack, budget, examples)
    recipe = plan(architecture, out, epochs, start, adversary)
    check_whole("seed", seed, 0)
    if len(data) < 2:
        raise InputError("training needs at least two clouds")
    splits = {
        name: _checked(split, recipe)
        for name, split in {"train": data, "validation": validation, "test": test}.items()
        if split is not None
    }
    options = (
        f"--data {data.name}{data_options} --epochs {recipe.epochs} --seed {seed} --out {out.name}"
        + (adversary.options() if adversary else "")
    )
    with seeded(seed), torch.enable_grad():
        if isinstance(architecture, str):
            model, card = _built_in(architecture, splits["train"], start, options)
            origin = card.command
        else:
            model = _own(architecture, splits["train"])
            origin = f"{weights_digest(model)} {options}"
            splits = {name: in_numbering_of(model, split) for name, split in splits.items()}
        settings = {"seed": seed, "command": origin, "data": data.digest()} | asdict(recipe)
        run = Run(model, recipe, adversary, out.with_suffix(".checkpoint"), settings)
        run.fit(splits.pop("train"), splits.get("validation"), progress)

    if isinstance(model, Network):
        model.load_state_dict(halved(model))
        card = card.model_copy(update={"metrics": _metrics(model, recipe, splits)})
        save_weights(model, card, out)
        model = load_weights(out, card)
    else:
        state = model.get_submodule("model").state_dict()
        with atomic(out) as scratch:  # Copies, since the format refuses tensors that share memory.
            save_file({key: value.contiguous().clone() for key, value in state.items()}, scratch)
        switch_mode(model, False)
    run.checkpoint.unlink()
    return model


def plan(
    architecture: str | nn.Module,
    out: Path,
    epochs: int | None,
    start: Path | str | None,
    adversary: Hardening | None,
) -> Recipe:
    """The recipe, after every check that needs no data."""
    is_own = not isinstance(architecture, str)
    recipe = OWN_MODEL if is_own else look_up("architecture", str(architecture), RECIPES)
    if is_own and start is not None:
        raise InputError("your own model goes on from its own weights: give --weights, not --start")
    if adversary and not recipe.needs_labels:
        raise InputError(f"only a classifier can be trained adversarially, not {architecture}")
    if adversary and adversary.form == "fixed" and not is_own and start is None:
        raise InputError("--adversarial fixed attacks trained weights: name them with --start")
    if start is not None:
        recipe = recipe.continued()
        if adversary:
            recipe = replace(recipe, epochs=_HARDENING_EPOCHS[adversary.form])
    if adversary and adversary.form == "fixed":  # A part of an example is no example.
        recipe = replace(recipe, sparse_until=(0, 0))
    recipe = recipe if epochs is None else replace(recipe, epochs=epochs)
    if out.suffix != ".safetensors":
        raise InputError(f"the name of a weight file ends in .safetensors, unlike {out}")
    check_unused(out)
    check_whole("epochs", recipe.epochs, 1)
    check_writable(out.parent)
    return recipe


def _built_in(
    architecture: str, data: Dataset, start: Path | str | None, options: str
) -> tuple[Network, Card]:
    count = 1 if data.labels is None else int(data.labels.max()) + 1
    names = data.class_names or tuple(map(str, range(count)))
    network, command = build(architecture, len(names)), f"pointprobe train {architecture} {options}"
    if start is not None:
        earlier = load_model(start)
        card = getattr(earlier, "card", None)
        if (
            card is None
            or card.architecture != architecture
            or (network.classifies and card.class_names != names)
        ):
            raise InputError(f"{start} is not a {architecture} for these classes")
        network.load_state_dict(earlier.state_dict())
        command = f"{card.command} && {command} --start {Path(start).name}"
    is_modelnet = data.class_names == modelnet.CLASS_NAMES and not data.synthetic
    return network, Card(
        architecture=architecture,
        class_names=names,
        points=min(len(data.points[0]), DESIGN_POINTS),
        command=command,
        data=f"{data.name}: {len(data)} {'synthetic ' * data.synthetic}training clouds",
        data_licence=modelnet.LICENCE if is_modelnet else "not recorded",
    )


def _own(model: nn.Module, data: Dataset) -> Any:
    adapter = adapt(model, probe_points=len(data.points[0]))
    if not isinstance(adapter.model, nn.Module) or not list(adapter.model.parameters()):
        raise InputError("only a torch module with parameters can be trained")
    adapter = copy.deepcopy(adapter)
    # Layers that its owner froze stay so; a model that was loaded frozen is trained whole.
    if not any(weight.requires_grad for weight in adapter.parameters()):
        adapter.requires_grad_()
    return adapter


def _checked(data: Dataset, recipe: Recipe) -> Dataset:
    if data.labels is None and recipe.needs_labels:
        raise InputError(f"{data.name} has no labels to train a classifier on")
    if len(geometry.indices_by_size(data.points)) > 1:
        raise InputError("training needs clouds of equal size")
    points = data.points if isinstance(data.points, Tensor) else torch.stack(list(data.points))
    return replace(data, points=points.float(), clean=None)


def _metrics(network: Network, recipe: Recipe, splits: dict[str, Dataset]) -> dict[str, float]:
    metrics = {}
    for split, held_out in splits.items():
        for frame, turn in (("", False), (", turned", True)):
            name, value = measure(network, recipe, held_out, turn=turn)
            metrics[f"{split} {name}{frame}"] = round(value, 6)
    return metrics
