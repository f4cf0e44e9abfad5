"""The choice between an operation's plain definition and its kernels, and the link to autograd."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .kernels.simd import HAS_PAIRS

Array = np.ndarray
# From the gradient of an operation's result to that of each input (None where not wanted).
Pullback = Callable[[Array], Sequence[Array | None]]
# Runs an operation's kernels on tensors, and gives its result and pullback.
Kernels = Callable[[], tuple[Tensor, Callable[[Tensor], Sequence[Tensor | None]]]]

# The shared memory, in bytes, that the largest GPU kernel needs.
_SHARED_MEMORY = 99 * 1024

_plain = ContextVar("plain", default=False)
_low = ContextVar("low", default=False)


@contextmanager
def _setting(variable: ContextVar[bool], value: bool) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def plain_definitions() -> AbstractContextManager[None]:
    """Run every operation as plain PyTorch."""
    return _setting(_plain, True)


def low_precision(enabled: bool = True) -> AbstractContextManager[None]:
    """Let kernels multiply in 16 bits, about twice as fast, where the processor has AVX2."""
    return _setting(_low, enabled and HAS_PAIRS)


def is_low_precision() -> bool:
    return _low.get()


def has_kernels(tensor: Tensor) -> bool:
    """Whether the CPU's kernels serve it."""
    return _suits_kernels(tensor) and tensor.is_cpu


def has_gpu_kernels(tensor: Tensor) -> bool:
    return _suits_kernels(tensor) and tensor.is_cuda and _runs_triton(tensor.device)


def _suits_kernels(tensor: Tensor) -> bool:
    """Kernels serve real float32 tensors; tracers and ``torch.func`` cannot see into them."""
    return (
        not torch.compiler.is_compiling()
        and tensor.dtype == torch.float32
        and not _plain.get()
        and not torch.jit.is_tracing()
        and not torch._C._are_functorch_transforms_active()
    )


def _runs_triton(device: torch.device) -> bool:
    """Triton launches its kernels on the current card."""
    return device.index == torch.cuda.current_device() and _triton_works(device)


@cache
def _triton_works(device: torch.device) -> bool:
    try:
        from triton.runtime import driver

        from .gpu.search import nearest_point

        point = torch.zeros(1, 1, 3, device=device)
        nearest_point(point, point)
        shared = driver.active.utils.get_device_properties(device.index)["max_shared_mem"]
    except Exception:  # There is no Triton, or no C compiler with which it can build its launcher.
        return False
    return bool(torch.version.cuda) and shared >= _SHARED_MEMORY


def as_array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


def as_rows(tensor: Tensor) -> Array:
    return as_array(tensor).reshape(-1, tensor.shape[-1])


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Array:
    """An array aligned to cache lines, which NumPy's own are not."""
    return torch.empty(shape, dtype=dtype, device="cpu").numpy()


def filled(value: float, *shape: int, dtype: torch.dtype = torch.float32) -> Array:
    array = empty(*shape, dtype=dtype)
    array.fill(value)
    return array


def differentiable(
    plain: Callable[..., Tensor],
    tuned: Callable[[], tuple[Array, Pullback]],
    *inputs: Tensor,
    on_gpu: Kernels | None = None,
) -> Tensor:
    """Run one operation as ``plain(*inputs)``, or on kernels that close over its inputs.

    Second derivatives always come from the plain form.
    """
    if has_kernels(inputs[0]):
        return with_gradient(plain, partial(_on_tensors, tuned), *inputs)
    if on_gpu and has_gpu_kernels(inputs[0]):
        return with_gradient(plain, on_gpu, *inputs)
    return plain(*inputs)


def with_gradient(plain: Callable[..., Tensor], kernels: Kernels, *inputs: Tensor) -> Tensor:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return _Tuned.apply(plain, kernels, *inputs)
    return kernels()[0]


def _on_tensors(tuned: Callable[[], tuple[Array, Pullback]]) -> tuple[Tensor, Any]:
    result, pullback = tuned()

    def from_tensor(gradient: Tensor) -> list[Tensor | None]:
        return [None if x is None else torch.from_numpy(x) for x in pullback(as_array(gradient))]

    return torch.from_numpy(result), from_tensor


class _Tuned(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plain: Any, kernels: Any, *inputs: Tensor) -> Tensor:
        result, ctx.pullback = kernels()
        ctx.plain, ctx.settings = plain, copy_context()
        ctx.save_for_backward(*inputs)
        # A pullback that held the very tensor which holds it would never be freed.
        return result.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        inputs = ctx.saved_tensors
        if torch.is_grad_enabled():
            # Fresh views, so that an input computed from another is not counted twice.
            inputs = [tensor.view_as(tensor) for tensor in inputs]
            wanted = [tensor for tensor in inputs if tensor.requires_grad]
            with plain_definitions():
                result = ctx.plain(*inputs)
            found = iter(torch.autograd.grad(result, wanted, gradient, create_graph=True))
            return None, None, *(next(found) if t.requires_grad else None for t in inputs)
        pairs = zip(ctx.settings.copy().run(ctx.pullback, gradient), inputs, strict=True)
        return None, None, *(None if own is None else own.view(x.shape) for own, x in pairs)
