"""Layers that treat every row alike."""

import torch.nn.functional as F
from torch import Tensor

from .affine import Affine
from .dispatch import Array, Pullback, as_rows, differentiable, empty
from .kernels import routing


def activate(x: Tensor, slope: float) -> Tensor:
    """A leaky ReLU: ``slope`` 0 is the plain ReLU, and 1 is no activation."""
    return x if slope == 1 else F.leaky_relu(x, slope)


def deactivate(gradient: Array, activation: Array, slope: float) -> Array:
    """Take a gradient [R, C] back through ``activate``, whose output was ``activation``."""
    if slope == 1:
        return gradient
    result = empty(*gradient.shape)
    routing.gate(gradient, activation, float(slope), result)
    return result


def dense(x: Tensor, layer: Affine, slope: float = 1.0) -> Tensor:
    """``activate(layer(x))``: [..., in] -> [..., out]."""

    def plain(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return activate(F.linear(x, weight, bias), slope)

    def tuned() -> tuple[Array, Pullback]:
        rows = as_rows(x)
        result = layer.forward(rows, float(slope))

        def pullback(gradient: Array) -> list[Array | None]:
            gradient = deactivate(gradient.reshape(result.shape), result, slope)
            to_rows = layer.backward(gradient) if x.requires_grad else None
            return [to_rows, *layer.gradients(rows, gradient)]

        return result.reshape(*x.shape[:-1], layer.forward.width), pullback

    return differentiable(plain, tuned, x, layer.weight, layer.bias)
