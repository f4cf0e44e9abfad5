"""Operations that only rearrange or repeat a tensor."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..deferred import Deferred, Identities, value_of
from .registry import is_pending, result, rule_for

_ONE_ITEM = torch.empty((), device="cpu")


def _named(*names: str) -> list[Any]:
    return [getattr(owner, n) for n in names for owner in (Tensor, torch) if hasattr(owner, n)]


@rule_for(*_named("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"))
def reshape(_: Identities, function: Any, x: Tensor, *arguments: Any, **keywords: Any) -> Any:
    if not is_pending(x) or any(type(argument) is torch.dtype for argument in arguments):
        return NotImplemented
    shape = function(_ONE_ITEM.expand(x.shape), *arguments, **keywords).shape
    return result(value_of(x).reshaped(tuple(shape)), x)


@rule_for(*_named("permute", "transpose", "movedim"), Tensor.mT.__get__)  # type: ignore[attr-defined]
def permute(_: Identities, function: Any, x: Tensor, *arguments: Any, **keywords: Any) -> Any:
    if not is_pending(x):
        return NotImplemented
    numbered = _ONE_ITEM.expand(*range(1, x.ndim + 1))
    order = [size - 1 for size in function(numbered, *arguments, **keywords).shape]
    return result(value_of(x).permuted(order), x)


@rule_for(Tensor.expand, Tensor.expand_as)
def expand(_: Identities, function: Any, x: Tensor, *arguments: Any) -> Any:
    if not any(map(is_pending, (x, *arguments))):
        return NotImplemented
    sizes = arguments[0].shape if function is Tensor.expand_as else arguments
    return result(value_of(x).expanded(tuple(_ONE_ITEM.expand(x.shape).expand(*sizes).shape)), x)


@rule_for(Tensor.repeat)
def repeat(_: Identities, __: Any, x: Tensor, *counts: Any) -> Any:
    """Along axes of size 1, it is a broadcast. The result is copied if it is ever written to."""
    counts = counts if isinstance(counts[0], int) else counts[0]
    if len(counts) != x.ndim or set(counts) == {1}:
        return NotImplemented
    if any(size > 1 and count != 1 for size, count in zip(x.shape, counts, strict=True)):
        return NotImplemented
    shape = tuple(size * count for size, count in zip(x.shape, counts, strict=True))
    return result(value_of(x).expanded(shape), x)


@rule_for(Tensor.contiguous)
def contiguous(_: Identities, __: Any, x: Tensor) -> Any:
    return result(x.value, x) if type(x) is Deferred else NotImplemented


@rule_for(Tensor.float)
def as_float(_: Identities, __: Any, x: Tensor) -> Any:
    return x if x.dtype == torch.float32 else NotImplemented


@rule_for(F.dropout, F.dropout1d, F.dropout2d)
def dropout(
    _: Identities, __: Any, x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    return NotImplemented if training else x
