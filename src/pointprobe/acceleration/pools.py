"""The maximum of a deferred value along one axis, without the value itself where that can be."""

from functools import reduce
from math import prod

import torch
from torch import Tensor

from .. import geometry
from .maps import Map
from .sums import Sum, Value, resized

# The kernel for both pools takes one group a call, so its groups must be large.
_WHOLE_CLOUD = 64


def maximum(value: Value, axis: int) -> Tensor:
    """The axis is kept, with size 1."""
    form = value.form
    if form is None or form.channel == axis:
        return _of_tensor(value.tensor(), axis)
    if (both := _with_mean(value, axis)) is not None:
        return both.chunk(2, dim=form.channel)[0]
    # The activation is monotone, so it can follow the maximum.
    pooled = _of_layers(value, axis)
    if pooled is None:
        return _of_tensor(value.tensor(), axis)
    return _laid_out(geometry.activate(pooled, form.slope), form, axis)


def mean(value: Value, axis: int) -> Tensor:
    if value.form and (both := _with_mean(value, axis)) is not None:
        return both.chunk(2, dim=value.form.channel)[1]
    # The gradient of a mean would be laid out anew, and that of a sum is not.
    return value.tensor().sum(dim=axis, keepdim=True) / value.shape[axis]


def _with_mean(value: Value, axis: int) -> Tensor | None:
    """Both pools of one layer, joined along the channels, if the model takes both."""
    form = value.form
    assert form
    if axis == form.channel or not value.pools >= {("max", axis), ("mean", axis)}:
        return None
    if axis not in value.pooled and _is_one_layer(form) and form.shape[axis] >= _WHOLE_CLOUD:
        (term,) = form.terms
        rows = _groups(term.rows.tensor(), form, axis)
        pooled = geometry.max_mean_pool(rows, term.map.affine, form.slope)
        value.pooled[axis] = _laid_out(pooled, form, axis)
    return value.pooled.get(axis)


def _is_one_layer(form: Sum) -> bool:
    return len(form.terms) == 1 and form.is_layer and form.is_dense(form.terms[0])


def _of_layers(value: Value, axis: int) -> Tensor | None:
    """[groups, C], before the last activation."""
    layers: list[Map] = []
    form = value.form
    assert form
    while _is_one_layer(form):
        layers.insert(0, form.terms[0].map)
        value = form.terms[0].rows
        if not value.form or (value.form.slope, value.form.channel) != (0, form.channel):
            return _pooled_mlp(value, form, axis, layers)
        form = value.form

    indices = [term.rows for term in form.terms if term.rows.shape[axis] > 1]
    if any(term.table is None and term.rows in indices for term in form.terms) or not indices:
        return _pooled_mlp(value, form, axis, layers) if layers else None
    gathers, others = form.pieces()
    place = axis - (axis > form.channel)
    varying = [(index, table) for index, table in gathers if index.shape[place] > 1]
    if len(varying) > 1:
        return _pooled_mlp(value, form, axis, layers) if layers else None
    ((index, members),) = varying
    rows = [size for own, size in enumerate(form.shape) if own != form.channel]
    index = index.expand(rows).movedim(place, -1).reshape(-1, rows[place])
    constant = [table[own] for own, table in gathers if own.shape[place] == 1]
    constant += [term.map(form.rows_of(term)) for term in others]
    centres = reduce(torch.add, constant, members.new_zeros(form.width))
    centres = centres.expand(*resized(rows, place, 1), -1).reshape(len(index), -1)
    if not layers:
        return geometry.gathered_max(members, index) + centres
    # A ball query fills a group up with its first member, whose copies cannot raise a maximum.
    is_copy = index == index[:, :1]
    is_copy[:, 0] = False
    balls, affines = index.masked_fill(is_copy, -1), [layer.affine for layer in layers]
    return geometry.grouped_mlp(members[None], -centres[None], balls[None], affines)[0]


def _pooled_mlp(value: Value, form: Sum, axis: int, layers: list[Map]) -> Tensor:
    rows = _groups(value.tensor(), form, axis)
    return geometry.pooled_mlp(rows, [layer.affine for layer in layers])


def _groups(x: Tensor, form: Sum, axis: int) -> Tensor:
    """[groups, members, C]."""
    return x.movedim((axis, form.channel), (-2, -1)).reshape(
        -1, x.shape[axis], x.shape[form.channel]
    )


def _laid_out(pooled: Tensor, form: Sum, axis: int) -> Tensor:
    """From [groups, C] back to the axes of ``form``."""
    groups = [size for own, size in enumerate(form.shape) if own not in (axis, form.channel)]
    return pooled.view(*groups, 1, -1).movedim((-2, -1), (axis, form.channel))


def _of_tensor(x: Tensor, axis: int) -> Tensor:
    inner = [own for own in range(x.ndim) if own != axis and x.shape[own] > 1 == x.stride(own)]
    if not (inner and geometry.has_kernels(x)):
        return x.max(dim=axis, keepdim=True).values
    form = Sum(tuple(x.shape), inner[0], ())
    rows = _groups(x, form, axis)
    index = torch.arange(prod(rows.shape[:2])).view(rows.shape[:2])
    return _laid_out(geometry.gathered_max(rows.flatten(0, 1), index), form, axis)
