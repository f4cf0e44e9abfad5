"""`train`: from a name or the user's model, and data, to a weight file."""

import copy
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Any

import torch
from torch import nn

from ..architectures.card import Card
from ..architectures.gan import GAN, gan_in
from ..architectures.network import DESIGN_POINTS, Network
from ..attacks import Attack, Budget
from ..data import Dataset, modelnet
from ..data.features import NORMAL
from ..errors import InputError, check_whole, look_up
from ..files import check_unused, check_writable, exclusive
from ..models import Classifier, adapt, load_model
from ..models.classes import in_numbering_of
from ..models.devices import check_device, move
from ..models.interface import ALL_FEATURES, Model
from ..models.modes import frozen, switch_mode
from ..models.probing import as_classifier
from ..models.weights import (
    build_for,
    halved,
    load_weights,
    save_state,
    save_weights,
    weights_digest,
)
from ..randomness import seeded
from .hardening import Hardening, for_segmenter, hardening
from .loop import Progress, Run, as_begun, command_as_begun, hardens_as_released, measure
from .recipe import Recipe
from .recipes import OWN_MODEL, OWN_SEGMENTER, RECIPES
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
    budget: Budget | str | Sequence[Budget | str] | None = None,
    corruptions: Sequence[str] = (),
    examples: int | None = None,
    victim: Model | str | Path | None = None,
    features: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    data_options: str = "",
    progress: Progress = lambda *_: None,
) -> nn.Module:
    """Train or harden a network, write it to ``out``, and return it as saved.

    The same call resumes an interrupted run, and ends with the weights of an uninterrupted one.

    Args:
        architecture: A name of ``pointprobe list``; or your own classifier or ``GAN``, of which a
            copy is trained and its state dict written.
        data: Training clouds [n, N, 3]. If they come from a source without splits, the file records
            them, and ``evaluate`` leaves them out.
        out: A new ``.safetensors`` file.
        validation, test: Clouds that are only measured. The last epoch's weights are kept, but
            online hardening keeps the best on ``validation``.
        epochs: By default, the recipe's.
        start: A bundled name or a weight file, for a named architecture to go on from.
        adversarial: "online" attacks half of every batch (Madry et al. 2018). "fixed" attacks
            ``examples`` clouds once (Hamdi et al. 2020). Both take an ``attack``.
        budget, corruptions: What to harden against; "online" takes several of each. Given neither,
            it takes L∞ 0.05, L2 1.8, 100 points and the corruptions of ModelNet40-C.
        victim: What a learned attack must fool.
        features: Which of the data's per-point features a named classifier takes, or ["all"].
        settings: Changes to the recipe; ``pointprobe list NAME`` explains them.
        seed: The same seed gives the same weights.
        device: "cpu", "cuda" or "auto".
        data_options: How the data was read, for the command on the weights' card.
        progress: Called with the steps done, the steps in all, and a line after each epoch.

    Example:
        >>> import pointprobe as pp
        >>> data = pp.load_data("shapes", "train", limit=8, points=64)
        >>> pp.train("pointnet", data, "mine.safetensors", epochs=1).card.points
        64
    """
    out, threats = Path(out), (adversarial, attack, budget, examples, corruptions)
    if not (isinstance(architecture, str) or gan_in(architecture)):
        architecture = adapt(architecture, probe_points=len(data.points[0]))
    adversary = adversary_of(architecture, out, len(data.points[0]), *threats)
    recipe = plan(architecture, out, epochs, start, adversary, victim is not None, settings)
    check_whole("seed", seed, 0)
    check_device(device)
    if len(data) < 2:
        raise InputError("training needs at least two clouds")
    given = {"train": data, "validation": validation, "test": test}
    splits = {k: _for(recipe, v) for k, v in given.items() if v is not None}
    data = splits["train"]
    splits = {name: stacked_split(split, recipe.needs_labels) for name, split in splits.items()}
    if recipe.drops_unseen_classes:
        splits = with_trained_classes(splits)
    options = (
        f"--data {data.name}{data_options} --epochs {recipe.epochs} --seed {seed} --out {out.name}"
        + (adversary.options() if adversary else "")
        + _as_options(settings or {})
    )
    checkpoint = out.with_suffix(".checkpoint")
    recipe, kept_settings = as_begun(recipe, checkpoint)
    identity: dict[str, Any] = {"seed": seed, "data": data.digest()} | recipe.acting()
    with _sole_writer(out), ExitStack() as stack, seeded(seed), torch.enable_grad():
        opponent, card = None, None
        if victim is not None:
            opponent = _victim(victim, len(data.points[0]), device)
            if opponent.segments:
                raise InputError("the victim labels points, and this needs one that labels clouds")
            stack.enter_context(frozen(opponent.model))
            splits = {name: in_numbering_of(opponent, split) for name, split in splits.items()}
            identity["victim"] = weights_digest(opponent.model)
            options += f" --victim {Path(victim).name if isinstance(victim, str | Path) else 'OWN'}"
        if isinstance(architecture, str):
            card = _card(architecture, data, splits["train"], options)
            card = _with_features(card, features, data)
            model, card = _built_in(card, recipe, start)
            if recipe.segments:
                splits = {name: in_numbering_of(adapt(model), own) for name, own in splits.items()}
            is_from_bundled = start is not None and not Path(start).exists()
            command = (
                command_as_begun(card.command, checkpoint) if is_from_bundled else card.command
            )
            identity["command"] = command
            typed = _quoted(command + _as_options(kept_settings))
            card = card.model_copy(update={"command": typed})
        elif features:
            raise InputError("your own model names its features through adapt or load_model")
        else:
            model, splits = _own(architecture, splits)
            identity["command"] = f"{weights_digest(model)} {options}"
        trained_on = model.trained_on | set(data.fingerprints)
        run = Run(move(model, device), recipe, adversary, checkpoint, identity, opponent)
        save = partial(_save, model, card, trained_on)
        run.fit_or_keep(splits.pop("train"), splits.get("validation"), progress, save)

        if card:
            model.load_state_dict(halved(model))
            card = card.model_copy(update={"metrics": _metrics(model, recipe, splits)})
        _save(model, card, trained_on, out)
        checkpoint.unlink()
    switch_mode(model, False)
    if card:
        return load_weights(out, card)
    return (
        model.changed(trained_on=trained_on, doubts=()) if isinstance(model, Classifier) else model
    )


def _for(recipe: Recipe, data: Dataset) -> Dataset:
    if recipe.segments and data.point_labels is None:
        raise InputError(f"{data.name} has no point labels to train a segmenter on")
    return data if recipe.segments else data.without_point_labels()


def _recipe_of(architecture: str | nn.Module) -> Recipe:
    if isinstance(architecture, str):
        return look_up("architecture", architecture, RECIPES)
    if gan := gan_in(architecture):
        return RECIPES["advgcgan-plus" if gan.variational else "advgcgan"]
    return OWN_SEGMENTER if getattr(architecture, "segments", False) else OWN_MODEL


@contextmanager
def _sole_writer(out: Path) -> Iterator[None]:
    lock, is_ours = out.with_suffix(".lock"), False
    try:
        with exclusive(lock, out):
            is_ours = True
            check_unused(out)
            yield
    finally:
        if is_ours:
            lock.unlink(missing_ok=True)


def _as_options(settings: Mapping[str, Any]) -> str:
    return "".join(f" --set {name}={value}" for name, value in settings.items())


def _quoted(command: str) -> str:
    """So that a shell takes a setting that is a pair."""
    return re.sub(r"--set (\w+=\(.*?\))", r"--set '\1'", command)


def adversary_of(
    architecture: str | nn.Module, out: Path, points: int, form: str | None, *threats: Any
) -> Hardening | None:
    """``threats`` are the attack, the budgets, the examples and the corruptions, as given."""
    if _recipe_of(architecture).segments:
        return for_segmenter(hardening(form, *threats, points=points), is_chosen=bool(threats[1]))
    if not _recipe_of(architecture).hardens:
        is_old = form == "online" and hardens_as_released(out.with_suffix(".checkpoint"))
        return hardening(form, *threats, points=points, as_released=is_old)
    adversary = hardening(form or "online", *threats, points=points, usual_corruptions=())
    if adversary and adversary.attack:
        raise InputError(f"{architecture} always trains online, with an attack made for its design")
    return adversary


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
    recipe = _recipe_of(architecture)
    name = "your model" if is_own else architecture
    if is_own and start is not None:
        raise InputError("your own model goes on from its own weights: give --weights, not --start")
    if adversary and not (recipe.metric == "accuracy" or recipe.segments):
        raise InputError(f"only a classifier can be trained adversarially, not {name}")
    if has_victim != recipe.needs_victim:
        raise InputError(f"{name} takes no --victim" if has_victim else f"{name} needs a --victim")
    if adversary and adversary.form == "fixed" and not is_own and start is None:
        raise InputError("--adversarial fixed attacks trained weights: name them with --start")
    if start is not None:
        recipe = recipe.continued()
        if adversary and not recipe.hardens:
            recipe = recipe.changed(epochs=_HARDENING_EPOCHS[adversary.form])
    if adversary and adversary.form == "fixed" and not is_own:
        recipe = recipe.changed(sparse_until=(0, 0))  # A part of an example is no example.
    if epochs is not None:
        check_whole("epochs", epochs, 1)
        if "epochs" in (settings or {}):
            raise InputError("the number of epochs is given twice")
        recipe = recipe.changed(epochs=epochs)
    if out.suffix != ".safetensors":
        raise InputError(f"the name of a weight file ends in .safetensors, unlike {out}")
    check_unused(out)
    check_writable(out.parent)
    return recipe.changed(**settings or {})


def _victim(victim: Model | str | Path, points: int, device: str) -> Classifier:
    if isinstance(victim, str | Path):
        return move(as_classifier(load_model(victim, probe_points=points), points), device)
    return as_classifier(victim, points)


def _card(architecture: str, given: Dataset, data: Dataset, options: str) -> Card:
    """``data`` is what was ``given``, in the network's own classes."""
    count = 1 if data.labels is None else int(data.labels.max()) + 1
    names = data.class_names
    if data.point_labels is not None:
        names, count = data.point_class_names, max(int(own.max()) for own in data.point_labels) + 1
    is_modelnet = given.class_names == modelnet.CLASS_NAMES and not given.synthetic
    return Card(
        format_version=3 if architecture == "advgcgan" else 1,
        architecture=architecture,
        class_names=names or tuple(map(str, range(count))),
        points=min(len(data.points[0]), DESIGN_POINTS),
        command=f"pointprobe train {architecture} {options}",
        data=f"{data.name}: {len(data)} {'synthetic ' if data.synthetic else ''}training clouds",
        data_licence=modelnet.LICENCE if is_modelnet else "not recorded",
    )


def _with_features(card: Card, features: Sequence[str], data: Dataset) -> Card:
    if not features:
        return card
    names = data.feature_names if tuple(features) == ALL_FEATURES else tuple(features)
    if data.features is None:
        raise InputError(f"{data.name} has no per-point features")
    columns = dict(zip(data.feature_names, torch.cat(list(data.features)).T, strict=True))
    chosen = {name: look_up("feature of the data", name, columns) for name in names}
    if not set(NORMAL).isdisjoint(chosen):
        raise InputError("training turns and stretches clouds, so it takes no stored normals")
    # To a deviation of a third, which is about that of the coordinates.
    scales = {name: (x.mean().item(), 3 * x.std().item() or 1.0) for name, x in chosen.items()}
    command = f"{card.command} --features {quote(','.join(features))}"
    return card.model_copy(update={"features": scales, "format_version": 2, "command": command})


def _built_in(card: Card, recipe: Recipe, start: Path | str | None) -> tuple[Any, Card]:
    network = build_for(card)
    # It scales its features by the card, and a segmenter finds its parts there.
    network.card = card if card.features or recipe.segments else None
    if start is None:
        recipe.prepare(network)
        return network, card
    earlier = load_model(start)
    theirs = getattr(earlier, "card", None)
    if (
        theirs is None
        or (theirs.architecture, list(theirs.features)) != (card.architecture, list(card.features))
        or ((recipe.needs_labels or recipe.segments) and theirs.class_names != card.class_names)
    ):
        raise InputError(
            f"{start} is not a {card.architecture} network for these classes and features"
        )
    network.load_state_dict(earlier.state_dict())
    network.trained_on = getattr(earlier, "trained_on", frozenset())
    command = f"{theirs.command} && {card.command} --start {Path(start).name}"
    card = card.model_copy(update={"command": command, "features": theirs.features})
    network.card = network.card and card
    return network, card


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


def _save(model: Any, card: Card | None, trained_on: Collection[str], path: Path) -> None:
    if card:
        save_weights(model, card, path, trained_on)
    elif isinstance(model, Classifier):
        plain = {k: v for k, v in model.arguments.items() if _is_json(v)}
        texts = {"interface": model.interface.model_dump_json(), "arguments": json.dumps(plain)}
        save_state(model.get_submodule("model"), path, trained_on, **texts)
    else:
        save_state(model, path, trained_on)


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True


def _metrics(network: Network, recipe: Recipe, splits: dict[str, Dataset]) -> dict[str, float]:
    metrics = {}
    frames = {"": False} | ({", turned": True} if getattr(recipe, "turned_share", 0) else {})
    for split, held_out in splits.items():
        for frame, turn in frames.items():
            name, value = measure(network, recipe, held_out, turn=turn)
            metrics[f"{split} {name}{frame}"] = round(value, 6)
    return metrics
