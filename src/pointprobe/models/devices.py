"""Where a model runs."""

import warnings
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from ..architectures.capabilities import capabilities_of
from ..errors import InputError, describe
from .classifier import Classifier
from .programs import moved_module


def check_device(device: str) -> None:
    if device != "auto" and (fault := _fault_of(device)):
        raise InputError(f"cannot use the device {device!r}: {fault}")


def best_device() -> str:
    """A GPU if one works. PyTorch also calls a card available for which it has no kernels."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return "cuda" if torch.cuda.is_available() and not _fault_of("cuda") else "cpu"


def move(model: Any, device: str) -> Any:
    """ "auto" takes a portable model to a GPU, if one works, and leaves any other model.

    Use the result: an exported program is not moved in place.
    """
    if device == "auto":
        return move(model, best_device()) if capabilities_of(model).portable else model
    if isinstance(model, Classifier):
        moved = move(model.model, device)
        return model if moved is model.model else model.changed(model=moved)
    return moved_module(model, device) if isinstance(model, nn.Module) else model


def _fault_of(device: str) -> str | None:
    try:
        (torch.ones(2, device=device) + 1).sum().item()
    except Exception as error:  # PyTorch asserts, or raises one of several errors.
        return describe(error)
    return None


def own_device(device: str, has_cluster: bool) -> str:
    """Where this process runs its models: on the CPU, if only a cluster has ``device``."""
    if has_cluster and device != "auto" and _fault_of(device):
        with suppress(RuntimeError):  # Unless PyTorch knows no such device at all.
            torch.device(device)
            return "cpu"
    check_device(device)
    return device
