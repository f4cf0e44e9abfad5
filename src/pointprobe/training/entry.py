"""`train`: from a name or the user's model, and data, to a weight file."""

import copy
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..attacks import Attack, Budget
from ..data import Dataset, modelnet
from ..errors import InputError, check_whole, look_up
from ..files import check_unused, check_writable
from ..models import adapt, load_model
from ..models.adapter import Model
from ..models.modes import frozen, switch_mode
from ..randomness import seeded
from ..models.classes import in_numbering_of
from ..models.devices import check_device, move
from ..architectures.gan import GAN, gan_in
from ..architectures.network import DESIGN_POINTS, Network
from ..models.weights import (
    Card,
    build,
    halved,
    load_weights,
    save_state,
    save_weights,
    weights_digest,
)
from .hardening import Hardening, hardening
from .loop import Progress, Run, measure
from .opponent import Opponent
from .recipe import Recipe
from .recipes import OWN_MODEL, RECIPES
from .splits import stacked_split, with_trained_classes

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
    victim: Model | str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    data_options: str = "",
    progress: Progress = lambda *_: None,
) -> nn.Module:
    """Train a network on ``data``, write it to ``out``, and return it as saved.

    ``architecture`` is a name, or your own classifier or ``GAN``, of which a copy is trained and
    its state dict written. ``start`` is a bundled name or a weight file for a name to go on from.
    ``adversarial`` is "online" or "fixed", with any ``attack``, ``budget`` and ``examples``.
    ``victim`` is what a learned attack must fool, and ``settings`` change the recipe.

    The same call resumes an interrupted run, and ends with the weights of an uninterrupted one.
    The last epoch's weights are kept: ``validation`` and ``test`` are only measured.
    ``data_options`` says, for the card's command, how the data was read.
    """
    out, adversary = Path(out), hardening(adversarial, attack, budget, examples)
    recipe = plan(architecture, out, epochs, start, adversary, victim is not None, settings)
    check_whole("seed", seed, 0)
    check_device(device)
    if len(data) < 2:
        raise InputError("training needs at least two clouds")
    given = {"train": data, "validation": validation, "test": test}
    splits = {k: stacked_split(v, recipe.needs_labels) for k, v in given.items() if v is not None}
    if recipe.drops_unseen_classes:
        splits = with_trained_classes(splits)
    options = (
        f"--data {data.name}{data_options} --epochs {recipe.epochs} --seed {seed} --out {out.name}"
        + (adversary.options() if adversary else "")
        + "".join(f" --set {name}={value}" for name, value in (settings or {}).items())
    )
    identity: dict[str, Any] = {"seed": seed, "data": data.digest()} | asdict(recipe)
    with ExitStack() as stack, seeded(seed), torch.enable_grad():
        opponent, card = None, None
        if victim is not None:
            adapter = _victim(victim, len(data.points[0]), device)
            stack.enter_context(frozen(adapter.model))
            splits = {name: in_numbering_of(adapter, split) for name, split in splits.items()}
            opponent = Opponent(adapter, splits["train"].class_names)
            identity["victim"] = weights_digest(adapter.model)
            options += f" --victim {Path(victim).name if isinstance(victim, str | Path) else 'OWN'}"
        if isinstance(architecture, str):
            card = _card(architecture, data, splits["train"], options)
            model, card = _built_in(card, recipe, start)
            identity["command"] = card.command
        else:
            model, splits = _own(architecture, splits)
            identity["command"] = f"{weights_digest(model)} {options}"
        checkpoint = out.with_suffix(".checkpoint")
        run = Run(move(model, device), recipe, adversary, checkpoint, identity, opponent)
        run.fit_or_keep(
            splits.pop("train"), splits.get("validation"), progress, partial(_save, model, card)
        )

    if card:
        assert isinstance(model, Network)
        model.load_state_dict(halved(model))
        card = card.model_copy(update={"metrics": _metrics(model, recipe, splits)})
    _save(model, card, out)
    checkpoint.unlink()
    switch_mode(model, False)
    return load_weights(out, card) if card else model


def plan(
    architecture: str | nn.Module,
    out: Path,
    epochs: int | None,
    start: Path | str | None,
    adversary: Hardening | None,
    has_victim: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Recipe:
    """The recipe, after every check that needs no data."""
    is_own = not isinstance(architecture, str)
    recipe = OWN_MODEL if is_own else look_up("architecture", str(architecture), RECIPES)
    recipe = RECIPES["advgcgan"] if gan_in(architecture) else recipe
    name = "your model" if is_own else architecture
    if is_own and start is not None:
        raise InputError("your own model goes on from its own weights: give --weights, not --start")
    if adversary and recipe.metric != "accuracy":
        raise InputError(f"only a classifier can be trained adversarially, not {name}")
    if has_victim != recipe.needs_victim:
        raise InputError(f"{name} takes no --victim" if has_victim else f"{name} needs a --victim")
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
    return recipe.changed(settings or {})


def _victim(victim: Model | str | Path, points: int, device: str) -> Any:
    if isinstance(victim, str | Path):
        return move(adapt(load_model(victim, probe_points=points)), device)
    return adapt(victim, probe_points=points)


def _card(architecture: str, given: Dataset, data: Dataset, options: str) -> Card:
    """``data`` is what was ``given``, in the network's own classes."""
    count = 1 if data.labels is None else int(data.labels.max()) + 1
    is_modelnet = given.class_names == modelnet.CLASS_NAMES and not given.synthetic
    return Card(
        architecture=architecture,
        class_names=data.class_names or tuple(map(str, range(count))),
        points=min(len(data.points[0]), DESIGN_POINTS),
        command=f"pointprobe train {architecture} {options}",
        data=f"{data.name}: {len(data)} {'synthetic ' * data.synthetic}training clouds",
        data_licence=modelnet.LICENCE if is_modelnet else "not recorded",
    )


def _built_in(card: Card, recipe: Recipe, start: Path | str | None) -> tuple[Any, Card]:
    network = build(card.architecture, len(card.class_names))
    if start is None:
        recipe.prepare(network)
        return network, card
    earlier = load_model(start)
    theirs = getattr(earlier, "card", None)
    if (
        theirs is None
        or theirs.architecture != card.architecture
        or (recipe.needs_labels and theirs.class_names != card.class_names)
    ):
        raise InputError(f"{start} is not a {card.architecture} network for these classes")
    network.load_state_dict(earlier.state_dict())
    command = f"{theirs.command} && {card.command} --start {Path(start).name}"
    return network, card.model_copy(update={"command": command})


def _own(model: nn.Module, splits: dict[str, Dataset]) -> tuple[Any, dict[str, Dataset]]:
    own: Any = gan_in(model) or adapt(model, probe_points=len(splits["train"].points[0]))
    if not list(own.parameters()):
        raise InputError("only a torch module with parameters can be trained")
    own = copy.deepcopy(own)
    # Layers that its owner froze stay so; a model that was loaded frozen is trained whole.
    if not any(weight.requires_grad for weight in own.parameters()):
        own.requires_grad_()
    if not isinstance(own, GAN):
        return own, {name: in_numbering_of(own, split) for name, split in splits.items()}
    if own.classes != (count := len(splits["train"].class_names)):
        raise InputError(f"the GAN has {own.classes} classes, but the data has clouds of {count}")
    own.card = None
    return own, splits


def _save(model: Any, card: Card | None, path: Path) -> None:
    if card:
        save_weights(model, card, path)
    else:
        save_state(getattr(model, "model", model), path)


def _metrics(network: Network, recipe: Recipe, splits: dict[str, Dataset]) -> dict[str, float]:
    metrics = {}
    frames = {"": False} | ({", turned": True} if recipe.turned_share else {})
    for split, held_out in splits.items():
        for frame, turn in frames.items():
            name, value = measure(network, recipe, held_out, turn=turn)
            metrics[f"{split} {name}{frame}"] = round(value, 6)
    return metrics
