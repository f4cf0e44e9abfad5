"""`load_model`: from a name, a file or the user's code to a module."""

import inspect
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from ..architectures.network import DESIGN_POINTS, Network
from ..architectures.registry import ARCHITECTURES
from ..data.shapes import probe_clouds
from ..errors import InputError, describe, unknown_name
from ..randomness import seeded
from ..user_code import imported
from .checkpoints import load_known_layout, load_state, read_state
from .classifier import Classifier
from .interface import Model
from .modes import frozen, switch_mode
from .probing import adapt
from .programs import fixed_sizes, load_program
from .weights import BUNDLED, bundled_names, load_weights, read_card, read_trained_on

Source = str | PathLike[str]
N = TypeVar("N", bound=Network)

# What the repositories whose checkpoints we read train on.
_FOREIGN_FRAME = {"up": "y", "normalisation": "centroid"}


def load_model(
    source: Source,
    *,
    weights: Source | None = None,
    arguments: Mapping[str, Any] | None = None,
    **interface: Any,
) -> nn.Module:
    """Load a model, in eval mode.

    Args:
        source: A bundled name; a weight file or checkpoint; a TorchScript or ``torch.export``
            file; or code, as ``file.py:name`` or ``package.module:name``. The last three are run.
        weights: A checkpoint to load into the code's model, or into a built-in architecture.
        arguments: Keywords for the model's constructor.
        **interface: As for ``adapt``.

    Shapes:
        A classifier maps [B, N, 3] to logits [B, K], and an auto-encoder to [B, 1024, 3].

    Example:
        >>> import pointprobe as pp
        >>> model = pp.load_model("pointnet")
        >>> model(pp.load_data("shapes", limit=2).points).shape
        torch.Size([2, 40])
    """
    name, arguments = str(source), dict(arguments or {})
    model: Model
    if name in ARCHITECTURES and weights is not None:
        model, defaults = _from_file(Path(weights), name, arguments)
    elif name in bundled_names():
        model, defaults = _from_file(BUNDLED / f"{name}.safetensors", None, arguments)
    elif Path(name).is_file() and not name.endswith(".py"):
        if weights is not None:
            raise InputError(f"{name} holds its own weights, so it takes no others")
        model, defaults = _from_file(Path(name), None, arguments)
    elif ":" in name:
        return _classifier_from_code(name, weights, arguments, interface)
    else:
        raise _unknown(name)
    if getattr(model, "card", None) and not interface.keys() - {"probe_points"}:
        assert isinstance(model, nn.Module)
        return model
    return adapt(model, **defaults | interface)


def load_network(source: Source, kind: type[N], description: str) -> N:
    """One of our own networks, which must be of the given kind."""
    network = load_model(source)
    if not isinstance(network, kind):
        raise InputError(f"{source} is not {description}")
    return network


def _from_file(path: Path, expected: str | None, arguments: dict[str, Any]) -> tuple[Model, dict]:
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    if card := read_card(path):
        if expected not in (None, card.architecture):
            raise InputError(f"{path} holds a {card.architecture}, not a {expected}")
        return load_weights(path, card, **arguments), {}
    if (program := load_program(path)) is not None:
        if arguments:
            raise InputError(f"{path} is built already, so it takes no arguments")
        switch_mode(program, training=False)
        return program, fixed_sizes(program)
    return load_known_layout(path, expected, **arguments), _FOREIGN_FRAME


def _classifier_from_code(
    reference: str, weights: Source | None, arguments: dict[str, Any], interface: dict[str, Any]
) -> Classifier:
    classifier = adapt(_from_code(reference, weights, arguments, seed=0), **interface)
    if weights is not None:
        return classifier.changed(trained_on=read_trained_on(Path(weights)))
    if not list(classifier.parameters()):
        return classifier
    # The code may load weights itself. If it does not, another seed builds another model.
    twin = classifier.changed(model=_from_code(reference, None, arguments, seed=1))
    points = classifier.interface.points or interface.get("probe_points", DESIGN_POINTS)
    if torch.allclose(_sample_logits(classifier, points), _sample_logits(twin, points), atol=1e-4):
        return classifier
    return classifier.changed(
        doubts=("has random weights, since none were loaded: give --weights",)
    )


@torch.no_grad()
def _sample_logits(classifier: Classifier, points: int) -> torch.Tensor:
    with frozen(classifier.model), seeded(0):
        return classifier(probe_clouds(1, points).to(classifier.device))


def _from_code(
    reference: str, weights: Source | None, arguments: dict[str, Any], seed: int
) -> Model:
    with seeded(seed), imported(reference) as model:
        if arguments and isinstance(model, nn.Module):
            raise InputError(f"{reference} is built already, so it takes no arguments")
        if not isinstance(model, nn.Module) and (arguments or _builds_a_model(model)):
            try:
                model = model(**arguments)
            except Exception as error:
                raise InputError(f"building {reference} failed: {describe(error)}") from error
    if isinstance(model, nn.Module):
        switch_mode(model, training=False)
        if weights is not None:
            load_state(model, read_state(Path(weights)), Path(weights))
    elif weights is not None:
        raise InputError(f"{reference} gives no torch module to load {weights} into")
    return model


def _builds_a_model(found: Any) -> bool:
    """A class or a function that needs no argument builds a model; any other function is one."""
    try:
        return inspect.isclass(found) or inspect.signature(found).bind() is not None
    except (TypeError, ValueError):
        return False


def _unknown(name: str) -> InputError:
    if name in ARCHITECTURES:
        return InputError(
            f"no weights are bundled for {name}; make some with `pointprobe train {name}`"
        )
    if name.endswith(".py"):
        return InputError(f"name the class or function too: {name}:NAME")
    if Path(name).suffix:
        return InputError(f"{name} does not exist")
    return unknown_name("model", name, bundled_names())
