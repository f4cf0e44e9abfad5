"""The ways in which code picks the rows of each point's neighbours."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..deferred import Identities, realised
from ..sums import Sum, Term, Value, compact
from .registry import is_float32, result, rule_for


@rule_for(Tensor.__getitem__)
def index(identities: Identities, _: Any, x: Tensor, key: Any) -> Any:
    """``rows[index]`` and ``clouds[batch, index]``, with or without a last ``:``."""
    key = key if type(key) is tuple else (key,)
    if len(key) == x.ndim > 1 and type(key[-1]) is slice and key[-1] == slice(None):
        key = key[:-1]
    if len(key) != x.ndim - 1 or len(key) not in (1, 2) or not all(map(_is_index, key)):
        return NotImplemented
    return _gathered(identities, x, *realised(key))


@rule_for(Tensor.index_select, torch.index_select)
def index_select(identities: Identities, _: Any, x: Tensor, dim: int, index: Tensor) -> Any:
    is_of_rows = x.ndim == 2 and dim == 0 and index.ndim == 1
    return _gathered(identities, x, realised(index)) if is_of_rows else NotImplemented


@rule_for(Tensor.gather, torch.gather)
def gather(identities: Identities, _: Any, x: Tensor, dim: int, index: Tensor) -> Any:
    """Of [B, N, C] or [B, C, N], by an index that is the same for every channel."""
    index, channel = realised(index), 3 - dim % 3
    if x.ndim != 3 or channel == 3 or index.stride(channel):
        return NotImplemented
    if (len(index), index.shape[channel]) != (len(x), x.shape[channel]):
        return NotImplemented
    batch = torch.arange(len(x), device=x.device)[:, None]
    rows = _gathered(identities, realised(x).movedim(channel, 2), batch, index.select(channel, 0))
    if rows is NotImplemented or channel == 2:
        return rows
    return result(rows.value.permuted((0, 2, 1)), x)


def _is_index(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype in (torch.int64, torch.int32) and item.ndim > 0


def _gathered(identities: Identities, x: Tensor, *indices: Tensor) -> Any:
    """``x[indices]``, where only the last axis of ``x`` has no index."""
    if not (is_float32(x) and all(index.numel() for index in indices)):
        return NotImplemented
    flat: Any = 0
    for index, size in zip(indices, x.shape, strict=False):
        own = compact(index, -1).to(x.device, torch.int64)
        if not own.is_cpu:  # Looking at the indices would wait for the device.
            own = torch.where(own < 0, own + size, own)
        elif not 0 <= own.numpy().min() <= own.numpy().max() < size:  # The kernels check no bounds.
            return NotImplemented
        flat = flat * size + own
    shape = (*np.broadcast_shapes(*(index.shape for index in indices)), x.shape[-1])
    table = realised(x).reshape(-1, x.shape[-1])
    term = Term(Value.known(flat[..., None]), identities[x.shape[-1], x.device], table)
    form = Sum(shape, len(shape) - 1, (term,))
    # With fewer rows than the table, it is cheaper to gather first.
    return result(Value(shape, form.evaluated, form if flat.numel() > len(table) else None), x)
