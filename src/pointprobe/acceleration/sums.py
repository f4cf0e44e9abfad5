"""Values that are not worked out until they are needed, and what is known of them meanwhile.

A point network spends its time on tensors with a row for every edge or group member. Up to the
first activation, such a tensor is a sum of a few small ones, each gathered or broadcast. A linear
layer distributes over that sum, so it can run once a point in place of once an edge.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from ..geometry import activate, joined_pairs
from .maps import Map

Shape = tuple[int, ...]


class Value:
    """A tensor that ``compute`` gives on demand. Until then, ``form`` may say how it is made."""

    def __init__(
        self, shape: Sequence[int], compute: Callable[[], Tensor], form: "Sum | None" = None
    ) -> None:
        self.shape, self.form = tuple(shape), form
        self._compute: Callable[[], Tensor] | None = compute
        self._tensor: Tensor | None = None
        self._has_gradient = torch.is_grad_enabled()
        # The axes along which a maximum or a mean of it has been asked for.
        self.pools: set[tuple[str, int]] = set()
        self.pooled: dict[int, Tensor] = {}

    @classmethod
    def known(cls, tensor: Tensor) -> "Value":
        value = cls(tensor.shape, lambda: tensor)
        value._tensor = tensor
        return value

    @classmethod
    def of(cls, form: "Sum") -> "Value":
        return cls(form.shape, form.evaluated, form)

    @property
    def is_pending(self) -> bool:
        return self._tensor is None

    def tensor(self) -> Tensor:
        if self._tensor is None:
            assert self._compute
            with torch.set_grad_enabled(self._has_gradient):
                self._tensor = self._compute()
            self._compute = self.form = None
        return self._tensor

    def permuted(self, order: Sequence[int]) -> "Value":
        if not self.is_pending:
            return Value.known(self.tensor().permute(*order))
        shape = [self.shape[axis] for axis in order]
        form = self.form and self.form.permuted(order)
        return Value(shape, lambda: self.tensor().permute(*order), form)

    def reshaped(self, shape: Shape) -> "Value":
        if not self.is_pending:
            return Value.known(self.tensor().reshape(shape))
        form = self.form and self.form.reshaped(shape)
        return Value(shape, lambda: self.tensor().reshape(shape), form)

    def expanded(self, shape: Shape) -> "Value":
        form = self.form
        if form is None or len(shape) != len(self.shape):
            return Value.known(self.tensor().expand(shape))
        is_kept = shape[form.channel] == form.width
        form = form._replace(shape=shape) if is_kept else None
        return Value(shape, lambda: self.tensor().expand(shape), form)


class Term(NamedTuple):
    """``map`` of each row of ``rows``. With a ``table`` [M, C], ``rows`` holds indices into it.

    ``rows`` has the axes of the whole sum, with size 1 wherever it is broadcast.
    """

    rows: Value
    map: Map
    table: Tensor | None = None

    def source(self) -> object:
        """Equal for terms that differ only in their maps."""
        if self.rows.is_pending:
            return self.rows
        return _place(self.rows.tensor()), self.table is not None and _place(self.table)


class Sum(NamedTuple):
    """A leaky ReLU of a sum of terms, whose channels lie along the axis ``channel``."""

    shape: Shape
    channel: int
    terms: tuple[Term, ...]
    slope: float = 1.0

    @property
    def width(self) -> int:
        return self.shape[self.channel]

    @property
    def is_layer(self) -> bool:
        return any(term.map.is_layer for term in self.terms)

    def is_dense(self, term: Term) -> bool:
        """Whether the term has a row of its own for every row of the sum."""
        rows = prod(term.rows.shape) // term.rows.shape[self.channel]
        return term.table is None and rows == prod(self.shape) // self.width

    @property
    def dense_terms(self) -> list[Term]:
        return [term for term in self.terms if self.is_dense(term)]

    def mapped(self, width: int, change: Callable[[Map, bool], Map]) -> "Sum":
        """``change`` is also told whether the term is the one that carries any new bias."""
        terms = (t._replace(map=change(t.map, i == 0)) for i, t in enumerate(self.terms))
        return self._replace(shape=resized(self.shape, self.channel, width), terms=tuple(terms))

    def permuted(self, order: Sequence[int]) -> "Sum":
        terms = tuple(term._replace(rows=term.rows.permuted(order)) for term in self.terms)
        shape = tuple(self.shape[axis] for axis in order)
        return Sum(shape, list(order).index(self.channel), terms, self.slope)

    def reshaped(self, shape: Shape) -> "Sum | None":
        """None if the channels would not stay an axis of their own."""
        before = prod(self.shape[: self.channel])
        fits = (a for a, n in enumerate(shape) if n == self.width and prod(shape[:a]) == before)
        if (channel := next(fits, None)) is None:
            return None

        def reshaped(term: Term) -> Term:
            width = term.rows.shape[self.channel]
            if self.is_dense(term):
                return term._replace(rows=term.rows.reshaped(resized(shape, channel, width)))
            rows = term.rows.tensor().expand(resized(self.shape, self.channel, width))
            rows = compact(rows.reshape(resized(shape, channel, width)), channel)
            return term._replace(rows=Value.known(rows))

        return Sum(shape, channel, tuple(map(reshaped, self.terms)), self.slope)

    def pieces(self) -> tuple[list[tuple[Tensor, Tensor]], list[Term]]:
        """Each distinct index, channels last, with the sum of its mapped tables; and the rest."""
        merged: dict[object, Term] = {}
        for term in self.terms:
            twin = merged.get(source := term.source())
            merged[source] = term._replace(map=twin.map.plus(term.map)) if twin else term
        gathers: list[tuple[Tensor, Tensor]] = []
        for term in merged.values():
            if term.table is None:
                continue
            index, table = self.rows_of(term)[..., 0], term.map(term.table)
            for place, (other, total) in enumerate(gathers):
                if total.shape == table.shape and index.is_cpu and torch.equal(index, other):
                    gathers[place] = index, total + table
                    break
            else:
                gathers.append((index, table))
        return gathers, [term for term in merged.values() if term.table is None]

    def rows_of(self, term: Term) -> Tensor:
        """With the channels last."""
        return term.rows.tensor().movedim(self.channel, -1)

    def evaluated(self) -> Tensor:
        gathers, others = self.pieces()
        if len(others) == 1 and not gathers:
            result = others[0].map(self.rows_of(others[0]), self.slope)
        else:
            gathers.sort(key=lambda gather: gather[0].numel())
            largest = gathers.pop() if gathers and not self.dense_terms else None
            parts = [term.map(self.rows_of(term)) for term in others]
            parts += [table.index_select(0, i.flatten()).view(*i.shape, -1) for i, table in gathers]
            parts = parts or [self.terms[0].map.bias.new_zeros(self.width)]
            rest = reduce(torch.add, sorted(parts, key=Tensor.numel))
            result = _joined(*largest, rest, self.slope) if largest else activate(rest, self.slope)
        return result.movedim(-1, self.channel).expand(self.shape)


def _joined(index: Tensor, table: Tensor, rest: Tensor, slope: float) -> Tensor:
    """``activate(table[index] + rest)``, with channels last."""
    rows = rest.reshape(-1, rest.shape[-1])
    own = torch.arange(len(rows), device=index.device).view(rest.shape[:-1])
    index, own = torch.broadcast_tensors(index, own)
    return joined_pairs(table, -rows, index.flatten(), own.flatten(), slope).view(*index.shape, -1)


def resized(shape: Sequence[int], axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def compact(tensor: Tensor, channel: int) -> Tensor:
    """With size 1 along each axis, but the channels', along which it only repeats."""
    steps = tensor.stride()
    shape = [n if steps[axis] or axis == channel else 1 for axis, n in enumerate(tensor.shape)]
    if shape == list(tensor.shape):
        return tensor
    # A slice of the tensor itself would get a gradient of the full size.
    source = tensor if tensor._base is None or tensor.grad_fn is None else tensor._base
    return source.as_strided(shape, steps, tensor.storage_offset())


def _place(tensor: Tensor) -> tuple[object, ...]:
    strides = tuple(s * (n > 1) for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    base = tensor if tensor._base is None else tensor._base
    return id(base), tensor.storage_offset(), tensor.shape, strides, tensor.requires_grad
