"""Other people's checkpoints: finding the weights in them, and recognising the well-known ones."""

import re
from collections import deque
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor, nn

from ..architectures.network import Network
from ..errors import InputError, look_up
from ..files import reading
from .unpickling import load_data_only
from .weights import build

State = dict[str, Tensor]

# Where scripts keep the model that they test, if a file has several.
_NESTS = ("model_state_dict", "state_dict", "model_state", "model", "net", "base_model", "network")
_WRAPPERS = ("module.", "_orig_mod.", "model.", "net.")
# What DataParallel and torch.compile put into the keys of whichever part they wrap.
_WRAPPER_PARTS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
# Counters that thop and batch normalisation keep, and that change no output.
_COUNTERS = ("total_ops", "total_params", "num_batches_tracked")

# IF-Defense puts a layer and its norm in one Sequential.
_RENAMES = (
    (r"^(feat\.(?:stn\.)?)conv(\d)\.1\.", r"\1bn\2."),
    (r"^feat\.stn\.fc1\.1\.", "feat.stn.bn4."),
    (r"^feat\.stn\.fc2\.1\.", "feat.stn.bn5."),
    (r"^fc1\.1\.", "bn1."),
    (r"^linear1\.1\.", "bn6."),
    (r"^linear2\.1\.", "bn7."),
    (r"^((?:feat\.(?:stn\.)?conv|(?:feat\.stn\.)?fc|linear)\d)\.0\.", r"\1."),
)
# A key that only this architecture has, and its first layer.
_SIGNATURES = {
    "pointnet": "feat.stn.conv1.weight",
    "pointnet2-ssg": "sa1.mlp_convs.0.weight",
    "pointnet2-msg": "sa1.conv_blocks.0.0.weight",
    "dgcnn": "conv1.0.weight",
}


def read_state(path: Path) -> State:
    """The weights in a checkpoint, out of any nesting. Nothing in it is ever run."""
    states = _read_states(path)
    most = max(map(len, states.values()))
    known = [key for key in states if _is_usual(key)]
    return states[_preferred(known or [k for k in states if len(states[k]) == most], path)]


def load_checkpoint(module: nn.Module, path: Path, key: str | None = None) -> tuple[str, ...]:
    """Load the state dict under ``key``, or else the one that fits. Returns notes on the choice."""
    states = _read_states(path)
    if key is not None:
        return load_state(module, look_up(f"state dict of {path}", key, states), path)
    own = {_plain(name) for name in module.state_dict()}
    fits = {name: _prefixes(own, {_plain(k) for k in state}) for name, state in states.items()}
    fitting = [name for name in states if fits[name]]
    if not fitting:  # The largest gives the most telling error.
        return load_state(module, max(states.values(), key=len), path)
    key = _preferred(fitting, path)
    notes = load_state(module, states[key], path)
    if others := [name for name in fitting if name != key]:
        notes += (f"has the weights under {key!r} in {path}, not those under {_listed(others)}",)
    return notes


def load_state(module: nn.Module, state: State, path: Path) -> tuple[str, ...]:
    """Load every tensor of the module, or say which one does not fit.

    Returns notes on what else ``state`` holds, beside the model or around it.
    """
    own = module.state_dict()
    names, saved = _by_plain_name(own), _by_plain_name(state)
    if len(names) < len(own) or len(saved) < len(state):  # A layer is itself called `module`.
        names, saved = {key: key for key in own}, {key: key for key in state}
    prefix = _prefix(names, saved, path)
    found = {}
    for name, key in names.items():
        if prefix + name in saved:
            found[key] = state[saved.pop(prefix + name)]
        elif key.endswith(_COUNTERS):
            found[key] = own[key]
        else:
            raise InputError(f"{path} does not fit the model: {key} is missing")
        if not nn.parameter.is_lazy(own[key]) and own[key].shape != found[key].shape:
            raise InputError(
                f"{path} does not fit the model: {key} is {list(found[key].shape)}, "
                f"not {list(own[key].shape)}"
            )
    left = {name: key for name, key in saved.items() if not name.endswith(_COUNTERS)}
    for name, key in left.items():
        if name.startswith(prefix):
            raise InputError(f"{path} does not fit the model: {key} is unexpected")
    module.load_state_dict(found)
    return (f"has no place for {_listed(left.values())} of {path}",) if left else ()


def _read_states(path: Path) -> dict[str, State]:
    """Every table of tensors in the file, by its dotted place there. The top is ``""``."""
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    with reading(path):
        if path.suffix.lower() == ".safetensors":
            return {"": load_file(path)}
        saved, had_objects = load_data_only(path)
        states, seen, pending = {}, set(), deque([("", saved)])
        while pending:
            place, value = pending.popleft()
            entries: dict[str, Any] = {}
            if isinstance(value, Mapping):  # An optimiser's state has numbers for keys.
                entries = {key: item for key, item in value.items() if isinstance(key, str)}
                if state := {k: item for k, item in entries.items() if isinstance(item, Tensor)}:
                    states[place] = state
            elif isinstance(value, list | tuple):
                entries = {str(position): item for position, item in enumerate(value)}
            if id(value) not in seen:  # A container may hold itself.
                seen.add(id(value))
                pending += [(f"{place}.{key}".lstrip("."), item) for key, item in entries.items()]
        if states:
            return states
        if had_objects:
            raise InputError(
                "it holds pickled objects, which could run code, and no state dict; "
                "save model.state_dict() instead"
            )
        raise InputError("it holds no state dict")


def _is_usual(place: str) -> bool:
    return all(part in _NESTS for part in place.split("."))


def _preferred(places: list[str], path: Path) -> str:
    usual = [place for place in places if _is_usual(place)]
    if usual:
        return min(usual, key=lambda place: _NESTS.index(place.partition(".")[0]))
    if len(places) > 1:
        raise InputError(
            f"{path} holds weights under {_listed(places)}; choose with --weights {path}:KEY"
        )
    return places[0]


def _plain(key: str) -> str:
    return _WRAPPER_PARTS.sub("", key)


def _by_plain_name(state: State) -> dict[str, str]:
    return {_plain(key): key for key in state}


def _prefixes(names: Collection[str], saved: Collection[str]) -> list[str]:
    """Those under which all of a model's keys are saved."""
    needed = [name for name in names if not name.endswith(_COUNTERS)]
    if not needed:
        return [""]
    starts = [key.removesuffix(needed[0]) for key in saved if f".{key}".endswith(f".{needed[0]}")]
    return [start for start in starts if all(start + name in saved for name in needed)]


def _prefix(names: Collection[str], saved: Collection[str], path: Path) -> str:
    """Of the model's keys, where it was saved as a part of something larger."""
    complete = _prefixes(names, saved)
    usual = [prefix for prefix in ("", *_WRAPPERS) if prefix in complete]
    if len(complete) > 1 and not usual:
        raise InputError(f"{path} holds the model several times, under {_listed(complete)}")
    if complete:
        return (usual or complete)[0]
    # None fits, and the nearest gives the most telling error.
    return max(("", *_WRAPPERS), key=lambda start: sum(start + name in saved for name in names))


def _listed(names: Collection[str]) -> str:
    shown = ", ".join(map(repr, list(names)[:3]))
    return f"{shown} and {len(names) - 3} more" if len(names) > 3 else shown


def _unwrapped(state: State) -> State:
    """Without the prefixes that DataParallel and the like add to every key."""
    for prefix in _WRAPPERS:
        if state and all(key.startswith(prefix) for key in state):
            return _unwrapped({key.removeprefix(prefix): value for key, value in state.items()})
    return state


def load_known_layout(path: Path, expected: str | None, **arguments: Any) -> Network:
    """A checkpoint of yanx27, fxia22, WangYueFt or IF-Defense, as one of our networks."""
    state = _unwrapped(read_state(path))
    for pattern, replacement in _RENAMES:
        state = {re.sub(pattern, replacement, key): tensor for key, tensor in state.items()}
    if _is_part_segmenter(state) and expected in (None, "pointnet2-seg"):
        channels = state["sa1.mlp_convs.0.weight"].shape[1] - 3
        arguments.setdefault("normals", channels == 6)
        arguments["categories"] = state["fp1.mlp_convs.0.weight"].shape[1] - 131 - channels
        return _filled(build("pointnet2-seg", len(state["conv2.weight"]), **arguments), state, path)
    found = next((name for name, key in _SIGNATURES.items() if key in state), None)
    output = state.get("linear3.weight" if found == "dgcnn" else "fc3.weight")
    if found is None or output is None:
        raise InputError(
            f"{path} is in no layout that pointprobe knows; name its code too: "
            f"--model FILE.py:CLASS --weights {path}"
        )
    if expected not in (None, found):
        raise InputError(f"{path} holds a {found}, not a {expected}")
    if found != "dgcnn":
        arguments.setdefault("normals", state[_SIGNATURES[found]].shape[1] == 6)
    if found == "pointnet":
        arguments.setdefault("feature_transform", "feat.fstn.conv1.weight" in state)
    return _filled(build(found, len(output), **arguments), state, path)


def _is_part_segmenter(state: dict[str, Tensor]) -> bool:
    keys = {"sa1.mlp_convs.0.weight", "fp1.mlp_convs.0.weight", "conv2.weight"}
    return keys <= state.keys() and "fp4.mlp_convs.0.weight" not in state


def _filled(network: Network, state: dict[str, Tensor], path: Path) -> Network:
    load_state(network, state, path)
    return network.eval().requires_grad_(False)
