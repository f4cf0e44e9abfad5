"""`load_model`: from a name, a file or the user's code to a module."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from ..architectures.network import Network
from ..architectures.registry import ARCHITECTURES
from ..errors import InputError, unknown_name
from ..files import reading
from ..user_code import is_reference
from ..user_code.arguments import dotted
from .building import Blueprint, classifier_from_code
from .checkpoints import load_known_layout
from .devices import check_device, move
from .interface import Interface
from .modes import switch_mode
from .probing import adapt
from .programs import fixed_sizes, load_program
from .weights import BUNDLED, bundled_names, load_weights, read_card, read_metadata

Source = str | PathLike[str]
N = TypeVar("N", bound=Network)

# What the repositories whose checkpoints we read train on.
_FOREIGN_FRAME = {"up": "y", "normalisation": "centroid"}


def load_model(
    source: Source,
    *,
    weights: Source | None = None,
    arguments: Mapping[str, Any] | None = None,
    device: str = "auto",
    **interface: Any,
) -> nn.Module:
    """Load a model, in eval mode.

    Args:
        source: A bundled name; a weight file or checkpoint; a TorchScript or ``torch.export``
            file; or code, as ``file.py:name`` or ``package.module:name``. The last three are run.
        weights: A checkpoint to load into the code's model, or into a built-in architecture.
            ``FILE:KEY`` chooses among several state dicts. A file that pointprobe saved brings
            defaults for ``arguments`` and the interface.
        arguments: Keywords for the model's constructor. ``args.k`` is a field of the namespace
            ``args``; ``x.yaml:section`` is read, and ``file.py:name`` is built.
        device: Where to put it. "auto" takes code that was written for CUDA to a GPU that works,
            and leaves any other model on the CPU.
        **interface: As for ``adapt``.

    Shapes:
        A classifier maps [B, N, 3] to logits [B, K], and an auto-encoder to [B, 1024, 3].

    Example:
        >>> import pointprobe as pp
        >>> model = pp.load_model("pointnet")
        >>> model(pp.load_data("shapes", limit=2).points).shape
        torch.Size([2, 40])
    """
    check_device(device)
    name, given = str(source), dotted(arguments or {})
    if name in ARCHITECTURES and weights is not None:
        return _from_file(Path(weights), name, given, interface, device)
    if name in bundled_names() or (Path(name).is_file() and not name.endswith(".py")):
        if weights is not None:
            raise InputError(f"{name} holds its own weights, so it takes no others")
        path = BUNDLED / f"{name}.safetensors" if name in bundled_names() else Path(name)
        return _from_file(path, None, given, interface, device)
    if not is_reference(name):
        raise _unknown(name)
    file, key = (None, None) if weights is None else _file_and_key(weights)
    saved_arguments, saved_interface = _saved_with(file) if file else ({}, {})
    inherited = _not_replaced(saved_arguments, given)
    blueprint = Blueprint(name, inherited | given, frozenset(inherited), file, key)
    return classifier_from_code(blueprint, saved_interface | interface, device)


def load_network(source: Source, kind: type[N], description: str) -> N:
    """One of our own networks, which must be of the given kind."""
    network = load_model(source)
    if not isinstance(network, kind):
        raise InputError(f"{source} is not {description}")
    return network


def _from_file(
    path: Path,
    expected: str | None,
    arguments: dict[str, Any],
    interface: dict[str, Any],
    device: str,
) -> nn.Module:
    saved_arguments, saved_interface = _saved_with(path)
    arguments = saved_arguments | arguments
    model, defaults = _read_model(path, expected, arguments)
    if device != "auto":
        model = move(model, device)
    if getattr(model, "card", None) and not interface.keys() - {"probe_points"}:
        declared = getattr(model, "declared_interface", None) or {}
        if Interface(**declared | saved_interface) == Interface(**declared):
            return model
    return adapt(model, **defaults | saved_interface | interface).changed(arguments=arguments)


def _read_model(
    path: Path, expected: str | None, arguments: dict[str, Any]
) -> tuple[nn.Module, dict[str, Any]]:
    """The module, and what its kind of file says of its interface."""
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


def _file_and_key(weights: Source) -> tuple[Path, str | None]:
    file, _, key = str(weights).rpartition(":")
    if not Path(weights).is_file() and Path(file).is_file():
        return Path(file), key
    return Path(weights), None


def _saved_with(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments and the interface that a weight file carries."""
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    metadata = read_metadata(path)
    with reading(path):
        arguments, fields = (json.loads(metadata.get(k, "{}")) for k in ("arguments", "interface"))
        interface = {name: value for name, value in fields.items() if value is not None}
        Interface(**interface)
        return dotted(arguments), interface


def _not_replaced(saved: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A new value for an argument also does away with what was saved under the old one."""
    changed = tuple(f"{name}." for name in given if name not in saved or saved[name] != given[name])
    return {
        name: value
        for name, value in saved.items()
        if name not in given and not name.startswith(changed)
    }


def _unknown(name: str) -> InputError:
    if name in ARCHITECTURES:
        return InputError(
            f"no weights are bundled for {name}; make some with `pointprobe train {name}`"
        )
    if name.endswith(".py"):
        return InputError(f"name the class or function too: {name}:NAME")
    if Path(name).suffix or {"/", "\\"} & set(name):
        return InputError(f"{name} does not exist")
    return unknown_name("model", name, bundled_names())
