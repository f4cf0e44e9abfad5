"""Per-point layers, batch-norm and activations, which fold into one product."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..deferred import Identities, realised, value_of
from ..maps import Norm
from ..sums import Value
from .registry import is_float32, result, rule_for


def _is_frozen(*weights: Tensor | None) -> bool:
    return all(w is None or (type(w) is nn.Parameter and not w.requires_grad) for w in weights)


def _is_all(value: Any, number: int) -> bool:
    return set(value) == {number} if isinstance(value, tuple | list) else value == number


@rule_for(F.conv1d, F.conv2d)
def convolution(
    identities: Identities,
    _: Any,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    is_per_point = _is_all(weight.shape[2:], 1) and _is_all(stride, 1) and _is_all(padding, 0)
    if not is_per_point or groups != 1 or x.ndim != weight.ndim:
        return NotImplemented
    return _layer(identities, x, weight, bias, 1)


@rule_for(F.linear)
def linear(
    identities: Identities, _: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Any:
    if x.ndim < 2 or weight.ndim != 2:
        return NotImplemented
    return _layer(identities, x, weight, bias, x.ndim - 1)


def _layer(
    identities: Identities, x: Tensor, weight: Tensor, bias: Tensor | None, channel: int
) -> Any:
    if not (is_float32(x) and _is_frozen(weight, bias) and x.shape[channel] == weight.shape[1]):
        return NotImplemented
    form = identities.as_sum(x, channel)
    if sum(term.map.width for term in form.dense_terms) > form.width:
        form = identities.as_one_term(x, channel)  # A bottleneck is cheaper than its product.
    form = form.mapped(len(weight), lambda m, first: m.then_linear(weight, bias if first else None))
    return result(Value.of(form), x)


@rule_for(F.batch_norm)
def batch_norm(
    _: Identities,
    __: Any,
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    if training or running_mean is None or running_var is None:
        return NotImplemented
    if not (is_float32(x) and _is_frozen(weight, bias)):
        return NotImplemented
    norm, form = Norm(running_mean, running_var, weight, bias, eps), value_of(x).form
    if form and form.is_layer and (form.channel, form.slope) == (1, 1):
        form = form.mapped(form.width, lambda map, first: map.then_norm(norm, shifts=first))
        return result(Value.of(form), x)
    scale, shift = (part.view(-1, *[1] * (x.ndim - 2)) for part in norm.scale_and_shift())
    return torch.addcmul(shift, realised(x), scale)


@rule_for(F.relu, torch.relu, Tensor.relu, torch.relu_, Tensor.relu_)
def relu(_: Identities, function: Any, x: Tensor, inplace: bool = False) -> Any:
    return _activated(x, 0.0, inplace or function.__name__ == "relu_")


@rule_for(F.leaky_relu)
def leaky_relu(
    _: Identities, __: Any, x: Tensor, negative_slope: float = 0.01, inplace: bool = False
) -> Any:
    return _activated(x, float(negative_slope), inplace)


def _activated(x: Tensor, slope: float, in_place: bool) -> Any:
    form = value_of(x).form
    if not (form and form.is_layer and form.slope == 1 and 0 <= slope <= 1):
        return NotImplemented
    return result(Value.of(form._replace(slope=slope)), x, in_place=in_place)
