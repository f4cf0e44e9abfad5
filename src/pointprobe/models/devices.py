"""Where a model runs."""

from typing import Any

import torch

from ..architectures.capabilities import capabilities_of
from ..errors import InputError, describe


def check_device(device: str) -> None:
    try:
        if device != "auto":
            torch.zeros(1, device=device).item()
    except Exception as error:  # PyTorch asserts, or raises one of several errors.
        raise InputError(f"cannot use the device {device!r}: {describe(error)}") from error


def move(model: Any, device: str) -> Any:
    """ "auto" takes a portable model to a GPU, if there is one, and leaves any other model."""
    if device != "auto":
        return model.to(device)
    if capabilities_of(model).portable:
        return model.to("cuda" if torch.cuda.is_available() else "cpu")
    return model
