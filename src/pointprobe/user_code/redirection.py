"""Sending what the user's code puts on CUDA to the device that it really runs on."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Redirection(TorchFunctionMode):
    """Within the block, and in this thread alone, any CUDA device means ``device``."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.was_needed = False

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = dict(keywords or {})
        if function is Tensor.cuda:
            asked = arguments[1] if len(arguments) > 1 else keywords.get("device")
            return arguments[0].to(self._instead_of("cuda" if asked is None else asked))
        if function is Tensor.type and len(arguments) > 1 and _is_cuda_type(arguments[1]):
            return arguments[0].to(self._instead_of("cuda"), _dtype_of(arguments[1]))
        if function is Tensor.to and len(arguments) > 1:
            arguments = (arguments[0], self._instead_of(arguments[1]), *arguments[2:])
        if "device" in keywords:
            keywords["device"] = self._instead_of(keywords["device"])
        return function(*arguments, **keywords)

    def _instead_of(self, place: Any) -> Any:
        # A bare number is a GPU's, and `get_device()` gives -1 for the CPU.
        name = f"cuda:{place}" if type(place) is int else place
        if not isinstance(name, str | torch.device) or not str(name).startswith("cuda"):
            return place
        if str(name).removesuffix(":0") != str(self.device).removesuffix(":0"):
            self.was_needed = True
        return self.device


def _is_cuda_type(kind: Any) -> bool:
    if isinstance(kind, str):
        return kind.startswith("torch.cuda.")
    return getattr(kind, "is_cuda", False) is True


def _dtype_of(kind: Any) -> torch.dtype:
    return (getattr(torch, kind.rpartition(".")[2]) if isinstance(kind, str) else kind).dtype


class Redirected:
    """A function for which CUDA means the device of its first tensor.

    A redirection costs microseconds an operation. So once a kind of call (by shape, device and
    training mode) has shown that it needs none, it runs without.

    Args:
        function: Any callable, such as a module's bound ``forward``.
        device: Where it must run, if it has no parameters to say so. Its tensors go there, and
            its results come back.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device | None = None) -> None:
        update_wrapper(self, function, updated=())
        self.__wrapped__, self.device = function, device
        self.was_needed = False
        self._plain_calls: set[Any] = set()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        # A PyTorch Geometric batch holds its points as `pos`.
        leaves = (getattr(leaf, "pos", leaf) for leaf in tree_leaves([arguments, keywords]))
        first = next((leaf for leaf in leaves if isinstance(leaf, Tensor)), None)
        if first is None:
            return self.__wrapped__(*arguments, **keywords)
        if self.device is None:
            return self._call(first.shape, first.device, arguments, keywords)
        moved = tuple(x.to(self.device) if hasattr(x, "to") else x for x in arguments)
        result = self._call(first.shape, self.device, moved, keywords)
        return tree_map_only(Tensor, lambda tensor: tensor.to(first.device), result)

    def _call(self, shape: torch.Size, device: torch.device, arguments: Any, keywords: Any) -> Any:
        owner = getattr(self.__wrapped__, "__self__", None)
        kind = (shape, device, getattr(owner, "training", None))
        if kind in self._plain_calls:
            return self.__wrapped__(*arguments, **keywords)
        redirection = Redirection(device)
        with redirection:
            result = self.__wrapped__(*arguments, **keywords)
        if redirection.was_needed:
            self.was_needed = True
        else:
            self._plain_calls.add(kind)
        return result
