"""The choice between an operation's plain definition and its kernels, and the link to autograd."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .kernels.simd import HAS_PAIRS

Array = np.ndarray
# From the gradient of an operation's result to that of each input (None where not wanted).
Pullback = Callable[[Array], Sequence[Array | None]]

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
    """Kernels serve real float32 CPU tensors; tracers and ``torch.func`` cannot see into them."""
    return (
        not torch.compiler.is_compiling()
        and tensor.is_cpu
        and tensor.dtype == torch.float32
        and not _plain.get()
        and not torch.jit.is_tracing()
        and not torch._C._are_functorch_transforms_active()
    )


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
    plain: Callable[..., Tensor], tuned: Callable[[], tuple[Array, Pullback]], *inputs: Tensor
) -> Tensor:
    """Run one operation as ``plain(*inputs)``, or as ``tuned()``, which closes over its inputs.

    Second derivatives always come from the plain form.
    """
    if not has_kernels(inputs[0]):
        return plain(*inputs)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return _Tuned.apply(plain, tuned, *inputs)
    return torch.from_numpy(tuned()[0])


class _Tuned(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plain: Any, tuned: Any, *inputs: Tensor) -> Tensor:
        result, ctx.pullback = tuned()
        ctx.plain, ctx.settings = plain, copy_context()
        ctx.save_for_backward(*inputs)
        return torch.from_numpy(result)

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
        arrays = ctx.settings.copy().run(ctx.pullback, as_array(gradient))
        return (
            None,
            None,
            *(
                None if array is None else torch.from_numpy(array).view(tensor.shape)
                for array, tensor in zip(arrays, inputs, strict=True)
            ),
        )
