"""Other people's checkpoints: reading them safely, and recognising the well-known ones."""

import argparse
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ..architectures.network import Network
from ..errors import InputError
from ..files import reading
from .weights import build

State = dict[str, Tensor]

_NESTS = ("model_state_dict", "state_dict", "model_state", "model", "net", "base_model")
_WRAPPERS = ("module.", "_orig_mod.", "model.", "net.")

# Plain data that training scripts save beside the weights, such as a NumPy accuracy.
_NUMPY_SCALAR = np.float64().__reduce__()[0]
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    _NUMPY_SCALAR,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    *(type(np.dtype(name)) for name in ("f4", "f8", "i4", "i8")),
]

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
    """The tensors in a checkpoint, out of any nesting. No pickled code is ever run."""
    with reading(path):
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        try:
            with torch.serialization.safe_globals(_HARMLESS):
                saved = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise InputError(
                "it is damaged or holds pickled objects, which could run code; "
                "save model.state_dict() instead"
            ) from error
        while isinstance(saved, Mapping):
            if saved and all(isinstance(value, Tensor) for value in saved.values()):
                return dict(saved)
            saved = next(
                (saved[key] for key in _NESTS if isinstance(saved.get(key), Mapping)), None
            )
        raise InputError("it holds no state dict")


def _unwrapped(state: State, until: Any = ()) -> State:
    """Without the prefixes that DataParallel and the like add, unless the keys are wanted so."""
    while not state.keys() & until:
        prefix = next((p for p in _WRAPPERS if all(key.startswith(p) for key in state)), None)
        if prefix is None:
            break
        state = {key.removeprefix(prefix): tensor for key, tensor in state.items()}
    return state


def load_state(module: nn.Module, state: State, path: Path) -> None:
    """Load every tensor, or say which one does not fit."""
    own = module.state_dict()
    state = _unwrapped(state, until=own.keys())
    # Old checkpoints lack the batch counter, which changes no output.
    state = {key: own[key] for key in own if key.endswith("num_batches_tracked")} | state
    for key in [*own, *state]:
        if key not in state or key not in own:
            fault = "missing" if key in own else "unexpected"
            raise InputError(f"{path} does not fit the model: {key} is {fault}")
        if not nn.parameter.is_lazy(own[key]) and own[key].shape != state[key].shape:
            raise InputError(
                f"{path} does not fit the model: {key} is {list(state[key].shape)}, "
                f"not {list(own[key].shape)}"
            )
    module.load_state_dict(state)


def load_known_layout(path: Path, expected: str | None, **arguments: Any) -> Network:
    """A checkpoint of yanx27, fxia22, WangYueFt or IF-Defense, as one of our networks."""
    state = _unwrapped(read_state(path))
    for pattern, replacement in _RENAMES:
        state = {re.sub(pattern, replacement, key): tensor for key, tensor in state.items()}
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
        arguments["normals"] = state[_SIGNATURES[found]].shape[1] == 6
    if found == "pointnet":
        arguments["feature_transform"] = "feat.fstn.conv1.weight" in state
    network = build(found, len(output), **arguments)
    load_state(network, state, path)
    return network.eval().requires_grad_(False)
