"""torch_scatter: reductions of the slices of ``src`` that share an ``index`` along ``dim``.

An empty group gives 0 (1 for a product). ``out`` takes part in the reduction, and receives it.
"""

from functools import partial

import torch
from torch import Tensor

_REDUCTIONS = {"sum": "sum", "add": "sum", "mean": "sum", "mul": "prod"}


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    if reduce in ("max", "min"):
        return _extreme(src, index, dim, out, dim_size, reduce=f"a{reduce}")[0]
    index = _spread(index, src, dim)
    start = _start(src, index, dim, dim_size, int(reduce == "mul")) if out is None else out.clone()
    result = start.scatter_reduce(dim, index, src, _REDUCTIONS[reduce])
    if reduce == "mean":
        counts = torch.zeros_like(result).scatter_add(dim, index, torch.ones_like(src))
        rounding = None if src.is_floating_point() else "floor"
        result = result.div(counts.clamp(min=1), rounding_mode=rounding)
    return result if out is None else out.copy_(result)


def _extreme(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    *,
    reduce: str,
) -> tuple[Tensor, Tensor]:
    """The values, and their first places along ``dim``: its size, where ``src`` gave none."""
    index, size = _spread(index, src, dim), src.shape[dim]
    start = _start(src, index, dim, dim_size, 0) if out is None else out.clone()
    with torch.no_grad():
        best = start.scatter_reduce(dim, index, src, reduce, include_self=out is not None)
        places = _spread(torch.arange(size, device=src.device), src, dim)
        winners = torch.where(src == best.gather(dim, index), places, size)
        first = torch.full_like(best, size, dtype=torch.int64)
        first.scatter_reduce_(dim, index, winners, "amin")
    # Gathering gives the whole gradient to one winner, where a reduction shares it among ties.
    result = torch.where(first == size, best, src.gather(dim, first.clamp(max=size - 1)))
    return result if out is None else out.copy_(result), first


def _spread(index: Tensor, src: Tensor, dim: int) -> Tensor:
    leading = (1,) * (dim % src.ndim) if index.ndim == 1 else ()
    trailing = (1,) * (src.ndim - index.ndim - len(leading))
    return index.reshape(*leading, *index.shape, *trailing).expand_as(src)


def _start(src: Tensor, index: Tensor, dim: int, dim_size: int | None, value: int) -> Tensor:
    if dim_size is None:
        dim_size = int(index.max()) + 1 if index.numel() else 0
    shape = list(src.shape)
    shape[dim] = dim_size
    return src.new_full(shape, value)


scatter_sum = scatter_add = partial(scatter, reduce="sum")
scatter_mean = partial(scatter, reduce="mean")
scatter_mul = partial(scatter, reduce="mul")
scatter_max = partial(_extreme, reduce="amax")
scatter_min = partial(_extreme, reduce="amin")
