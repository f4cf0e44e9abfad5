"""Weight files: half-precision safetensors that carry their card."""

import hashlib
import json
from inspect import signature
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, ConfigDict
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ..errors import InputError, look_up
from ..files import atomic, reading
from .network import Network
from .registry import ARCHITECTURES

BUNDLED = Path(__file__).parent / "bundled"


class Card(BaseModel):
    """What a set of weights expects, where it came from and how well it does."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
    architecture: str
    class_names: tuple[str, ...]
    up: Literal["z"] = "z"
    normalisation: Literal["unit sphere"] = "unit sphere"
    points: int
    command: str
    data: str
    data_licence: str
    metrics: dict[str, float] = {}


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.safetensors"))


def weights_digest(model: Any) -> str | None:
    """SHA-256 of a module's state; None if there is no state to see."""
    digest = hashlib.sha256()
    state = model.state_dict() if isinstance(model, nn.Module) else {}
    for tensor in state.values():
        if isinstance(tensor, Tensor) and tensor.layout == torch.strided:
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest() if state else None


def halved(network: Network) -> dict[str, Tensor]:
    """The network's state in half precision, but for any tensor that would overflow."""
    return {
        name: tensor.half()
        if tensor.is_floating_point() and tensor.half().isfinite().all()
        else tensor.clone()
        for name, tensor in network.state_dict().items()
    }


def save_weights(network: Network, card: Card, path: Path) -> None:
    with atomic(path) as scratch:
        save_file(halved(network), scratch, metadata={"card": card.model_dump_json()})


def save_state(model: nn.Module, path: Path) -> None:
    """A plain state dict, at full precision."""
    with atomic(path) as scratch:  # Copies, since the format refuses tensors that share memory.
        save_file({k: v.contiguous().clone() for k, v in model.state_dict().items()}, scratch)


def build(architecture: str, classes: int, **arguments: Any) -> Network:
    """A new network, made without touching the global random state."""
    make = look_up("architecture", architecture, ARCHITECTURES)
    for name in arguments:
        look_up(
            f"{architecture} argument", name, dict(list(signature(make).parameters.items())[1:])
        )
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        return make(classes, **arguments)


def read_card(path: Path) -> Card | None:
    """The card of a file that ``pointprobe train`` wrote, or None for any other file."""
    if path.suffix.lower() != ".safetensors":
        return None
    with reading(path), safe_open(path, framework="pt") as file:
        text = (file.metadata() or {}).get("card")
        if text and json.loads(text)["format_version"] > 1:
            raise InputError("its format needs a newer pointprobe")
        return Card.model_validate_json(text) if text else None


def load_weights(path: Path, card: Card, **arguments: Any) -> Network:
    """The network in a file with a card, frozen and in eval mode."""
    network = build(card.architecture, len(card.class_names), **arguments)
    with reading(path):
        network.load_state_dict(load_file(path))
    network.card = card
    return network.eval().requires_grad_(False)
