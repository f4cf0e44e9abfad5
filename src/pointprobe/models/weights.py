"""Weight files: half-precision safetensors that carry their card."""

import hashlib
import json
from collections.abc import Collection
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from ..architectures.card import Card
from ..architectures.network import Network
from ..architectures.registry import ARCHITECTURES, SEGMENTERS
from ..data.point_labels import categories_of
from ..errors import InputError, look_up
from ..files import atomic, reading

BUNDLED = Path(__file__).parent / "bundled"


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


def save_weights(
    network: Network, card: Card, path: Path, trained_on: Collection[str] = ()
) -> None:
    """``trained_on`` holds the fingerprints of the training clouds, where they are known."""
    _save(
        halved(network),
        path,
        trained_on,
        card=card.model_dump_json(exclude=None if card.features else {"features"}),
    )


def save_state(
    model: nn.Module, path: Path, trained_on: Collection[str] = (), **texts: str
) -> None:
    """A plain state dict, at full precision, with ``texts`` in its metadata."""
    # Copies, since the format refuses tensors that share memory.
    _save(
        {k: v.contiguous().clone() for k, v in model.state_dict().items()},
        path,
        trained_on,
        **texts,
    )


def _save(state: dict[str, Tensor], path: Path, trained_on: Collection[str], **texts: str) -> None:
    if trained_on:
        texts["trained_on"] = " ".join(sorted(trained_on))
    with atomic(path) as scratch:
        # Not `save_file`, whose files only their owner can read.
        scratch.write_bytes(save(state, metadata=texts or None))


def read_metadata(path: Path) -> dict[str, str]:
    """The texts that a safetensors file carries. Any other file has none."""
    if path.suffix.lower() != ".safetensors":
        return {}
    with reading(path), safe_open(path, framework="pt") as file:
        return file.metadata() or {}


def read_trained_on(path: Path) -> frozenset[str]:
    return frozenset(read_metadata(path).get("trained_on", "").split())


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
    text = read_metadata(path).get("card")
    with reading(path):
        if text and json.loads(text)["format_version"] > 3:
            raise InputError("its format needs a newer pointprobe")
        card = Card.model_validate_json(text) if text else None
    if card and card.architecture == "advgcgan" and card.format_version < 3:
        command = card.command.replace("train advgcgan ", "train advgcgan-plus ")
        return card.model_copy(update={"architecture": "advgcgan-plus", "command": command})
    return card


def build_for(card: Card, **arguments: Any) -> Network:
    """A new network for the classes and features on a card."""
    if card.features:
        arguments["features"] = len(card.features)
    if card.architecture in SEGMENTERS:
        arguments["categories"] = len(categories_of(card.class_names))
    return build(card.architecture, len(card.class_names), **arguments)


def load_weights(path: Path, card: Card, **arguments: Any) -> Network:
    """The network in a file with a card, frozen and in eval mode."""
    network = build_for(card, **arguments)
    with reading(path):
        network.load_state_dict(load_file(path))
    network.card, network.trained_on = card, read_trained_on(path)
    return network.eval().requires_grad_(False)
