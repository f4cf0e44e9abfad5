"""Pools over one axis, and the choice of nearest neighbours from a matrix of distances."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import geometry
from .. import pools
from ..deferred import Deferred, Identities, realised, value_of
from ..sums import Value, resized
from .registry import is_float32, is_pending, result, rule_for

# Smaller tensors are reduced faster than they can be deferred.
_LEAST_ITEMS = 2**15


def _pooled(kind: str, x: Tensor, dim: Any, keepdim: bool) -> Any:
    if type(dim) is not int or not is_float32(x) or x.ndim < 3:
        return NotImplemented
    if not (is_pending(x) or (kind == "max" and x.numel() >= _LEAST_ITEMS)):
        return NotImplemented
    value, axis = value_of(x), dim % x.ndim
    value.pools.add((kind, axis))
    pool = pools.maximum if kind == "max" else pools.mean
    pooled = Value(resized(value.shape, axis, 1), lambda: pool(value, axis))
    dropped = value.shape[:axis] + value.shape[axis + 1 :]
    return result(pooled if keepdim else pooled.reshaped(dropped), x)


@rule_for(torch.max, Tensor.max)
def maximum(_: Identities, __: Any, x: Tensor, dim: Any, keepdim: bool = False) -> Any:
    if (values := _pooled("max", x, dim, keepdim)) is NotImplemented:
        return NotImplemented
    value = value_of(x)
    winners = Value(values.shape, lambda: value.tensor().max(dim, keepdim).indices)
    return torch.return_types.max((values, Deferred.of(winners, x, torch.int64)))


@rule_for(torch.amax, Tensor.amax, torch.mean, Tensor.mean)
def reduce(_: Identities, function: Any, x: Tensor, dim: Any, keepdim: bool = False) -> Any:
    return _pooled("mean" if function.__name__ == "mean" else "max", x, dim, keepdim)


@rule_for(F.adaptive_max_pool1d, F.adaptive_avg_pool1d)
def adaptive_pool(
    _: Identities, function: Any, x: Tensor, output_size: Any, return_indices: bool = False
) -> Any:
    if output_size not in (1, (1,)) or return_indices:
        return NotImplemented
    return _pooled("max" if "max" in function.__name__ else "mean", x, -1, keepdim=True)


@rule_for(F.max_pool1d, F.max_pool2d)
def max_pool(
    _: Identities,
    function: Any,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Where the window is the whole of the last axis."""
    window = [1, x.shape[-1]] if function is F.max_pool2d else [x.shape[-1]]
    given = [kernel_size] * len(window) if isinstance(kernel_size, int) else list(kernel_size)
    if given != window or stride not in (None, kernel_size) or (padding, dilation) != (0, 1):
        return NotImplemented
    return NotImplemented if return_indices else _pooled("max", x, -1, keepdim=True)


@rule_for(torch.topk, Tensor.topk)
def top_k(
    _: Identities,
    __: Any,
    x: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
) -> Any:
    if x.numel() < _LEAST_ITEMS or dim % x.ndim != x.ndim - 1 or not 0 < k <= x.shape[-1] // 4:
        return NotImplemented
    scores = realised(x)
    if not geometry.has_kernels(scores):
        return NotImplemented
    index = geometry.top_k(scores.detach() if largest else -scores.detach(), k)
    values = Value(index.shape, lambda: scores.gather(-1, index))
    return torch.return_types.topk((result(values, x), index))
