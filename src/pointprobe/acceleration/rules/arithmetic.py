"""Sums, multiples and concatenations of tensors that are gathered or broadcast."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..deferred import Deferred, Identities, value_of
from ..sums import Sum, Value, resized
from .registry import is_float32, result, rule_for


def _spellings(name: str) -> list[Any]:
    methods = (name, f"{name}_", f"__{name}__", f"__i{name}__")
    return [getattr(torch, name), *(getattr(Tensor, method) for method in methods)]


def _is_in_place(function: Any) -> bool:
    return function.__name__.startswith("__i") or function.__name__ in (
        "add_",
        "sub_",
        "mul_",
        "div_",
    )


def _is_worth_deferring(form: Sum) -> bool:
    """A layer would run on every term, so no more than one may be dense."""
    return len(form.dense_terms) <= 1 < len(form.terms)


@rule_for(*_spellings("add"), *_spellings("sub"))
def add(identities: Identities, function: Any, x: Any, y: Any) -> Any:
    if not (is_float32(x) and is_float32(y) and Deferred in (type(x), type(y))):
        return NotImplemented
    left, right, subtracts = value_of(x), value_of(y), "sub" in function.__name__
    shape = np.broadcast_shapes(left.shape, right.shape)

    def compute() -> Tensor:
        return (torch.sub if subtracts else torch.add)(left.tensor(), right.tensor())

    form, known = None, left.form or right.form
    if known and x.ndim == y.ndim and x.shape[known.channel] == y.shape[known.channel]:
        first, second = (identities.as_sum(part, known.channel) for part in (x, y))
        if subtracts:
            second = second.mapped(second.width, lambda map, _: map.times(-1))
        form = Sum(shape, known.channel, first.terms + second.terms)
    if form and _is_worth_deferring(form):
        return result(Value(shape, compute, form), x, in_place=_is_in_place(function))
    return NotImplemented


@rule_for(*_spellings("mul"), *_spellings("div"), Tensor.__truediv__, Tensor.__itruediv__)
def scale(_: Identities, function: Any, x: Any, number: Any) -> Any:
    if type(x) is not Deferred or type(number) not in (int, float) or not number:
        return NotImplemented
    value, factor = x.value, 1 / number if "div" in function.__name__ else number
    if not value.form or value.form.slope != 1 or value.form.dense_terms:
        return NotImplemented
    form = value.form.mapped(value.form.width, lambda map, _: map.times(factor))
    scaled = Value(value.shape, lambda: value.tensor() * factor, form)
    return result(scaled, x, in_place=_is_in_place(function))


@rule_for(torch.cat, torch.concat)
def concatenate(identities: Identities, _: Any, tensors: Sequence[Tensor], dim: int = 0) -> Any:
    if not all(is_float32(x) and x.ndim > 2 for x in tensors):
        return NotImplemented
    channel, values = dim % tensors[0].ndim, [value_of(x) for x in tensors]
    if len({resized(value.shape, channel, 0) for value in values}) > 1:
        return NotImplemented
    parts = [identities.as_sum(x, channel) for x in tensors]
    starts = [0, *accumulate(part.width for part in parts)]
    form = Sum(resized(values[0].shape, channel, starts[-1]), channel, ())
    if not _is_worth_deferring(form._replace(terms=sum((part.terms for part in parts), ()))):
        return NotImplemented
    terms = (
        term._replace(map=term.map.padded(start, form.width - start - part.width))
        for part, start in zip(parts, starts, strict=False)
        for term in part.terms
    )
    form = form._replace(terms=tuple(terms))
    joined = Value(form.shape, lambda: torch.cat([v.tensor() for v in values], channel), form)
    return result(joined, tensors[0])
