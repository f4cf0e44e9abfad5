"""Using the caller's models in another mode or precision, and leaving them as they were found."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from weakref import WeakSet

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from ..architectures.layers import folded_once


@contextmanager
def frozen(model: Any) -> Iterator[None]:
    """Put a model in eval mode with frozen parameters; for a function, the modules it calls."""
    owner = getattr(model, "__self__", model)
    with _frozen_module(owner) if isinstance(owner, nn.Module) else _frozen_callees():
        yield


@contextmanager
def _frozen_callees() -> Iterator[None]:
    thread, seen = threading.get_ident(), WeakSet[nn.Module]()

    def freeze(module: nn.Module, _: Any) -> None:
        if threading.get_ident() == thread and module not in seen:
            seen.update(module.modules())
            stack.enter_context(_frozen_module(module))

    with ExitStack() as stack, register_module_forward_pre_hook(freeze):
        yield


@contextmanager
def _frozen_module(owner: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in owner.modules()]
    trainable = [parameter for parameter in owner.parameters() if parameter.requires_grad]
    try:
        switch_mode(owner, False)
        for parameter in trainable:
            parameter.requires_grad_(False)
        with folded_once(owner):
            yield
    finally:
        switch_mode(owner, modes[0][1])
        for module, training in modes:
            module.training = training
        for parameter in trainable:
            parameter.requires_grad_(True)


def switch_mode(module: nn.Module, training: bool) -> None:
    with suppress(NotImplementedError):  # An exported program has its mode built in.
        module.train(training)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Make float32 mean float32: no autocast, and no TF32 or bfloat16 inside products."""
    backends: Any = torch.backends

    def hold(owner: Any, name: str, value: Any) -> None:
        stack.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    with ExitStack() as stack, torch.autocast(device.type, enabled=False):
        try:
            if (products := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, products)
                torch.set_float32_matmul_precision("highest")
            if device.type == "cuda":
                hold(backends.cudnn, "allow_tf32", False)
        except RuntimeError:  # PyTorch refuses those switches once its newer ones have been used.
            for part in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul):
                hold(part, "fp32_precision", "ieee")
        yield


@contextmanager
def deterministic(device: torch.device) -> Iterator[None]:
    """On CUDA, sums into shared places run in any order unless PyTorch is told otherwise."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    # That mode would also fill every new tensor with NaN, which only helps to find faults.
    memory: Any = torch.utils.deterministic
    fills, memory.fill_uninitialized_memory = memory.fill_uninitialized_memory, False
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*[Dd]eterministic")
            yield
    finally:
        torch.use_deterministic_algorithms(False)
        memory.fill_uninitialized_memory = fills
