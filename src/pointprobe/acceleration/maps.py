"""Affine maps of channels, composed from a model's frozen weights once and then looked up."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..geometry import Affine, activate, dense

# A model that makes new constants at every call must not fill the memory.
_MOST_SUCCESSORS = 4096


class Norm(NamedTuple):
    """Batch-norm in eval mode."""

    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float

    def scale_and_shift(self) -> tuple[Tensor, Tensor]:
        scale = (self.variance + self.eps).rsqrt()
        scale = scale if self.weight is None else scale * self.weight
        return scale, (0 if self.bias is None else self.bias) - self.mean * scale


class Map:
    """``x @ weight.T + bias`` on the last axis. Without a weight, it is the identity.

    ``is_layer`` says that it holds learned weights, and does not only move channels about.
    """

    def __init__(
        self, width: int, weight: Tensor | None, bias: Tensor, is_layer: bool = False
    ) -> None:
        self.width, self._weight, self.bias, self.is_layer = width, weight, bias, is_layer
        self._successors: dict[Hashable, tuple[Map, object]] = {}

    @classmethod
    def identity(cls, width: int, device: torch.device) -> "Map":
        return cls(width, None, torch.zeros(width, dtype=torch.float32, device=device))

    @property
    def weight(self) -> Tensor:
        return torch.diag(torch.ones_like(self.bias)) if self._weight is None else self._weight

    @cached_property
    def affine(self) -> Affine:
        return Affine(self.weight, self.bias)

    def __call__(self, x: Tensor, slope: float = 1.0) -> Tensor:
        return activate(x, slope) if self._weight is None else dense(x, self.affine, slope)

    def then_linear(self, weight: Tensor, bias: Tensor | None) -> "Map":
        def composed() -> Map:
            matrix = weight.detach().flatten(1)
            product = matrix if self._weight is None else matrix @ self._weight
            return Map(self.width, product, F.linear(self.bias, matrix, bias), is_layer=True)

        return self._successor((id(weight), id(bias)), composed, (weight, bias))

    def then_norm(self, norm: Norm, *, shifts: bool) -> "Map":
        def composed() -> Map:
            scale, shift = norm.scale_and_shift()
            bias = self.bias * scale + shifts * shift
            return Map(self.width, self.weight * scale[:, None], bias, is_layer=True)

        return self._successor((*map(id, norm[:4]), norm.eps, shifts), composed, norm)

    def times(self, factor: float) -> "Map":
        return self._successor(
            factor, lambda: Map(self.width, factor * self.weight, factor * self.bias, self.is_layer)
        )

    def padded(self, before: int, after: int) -> "Map":
        """With channels of zeros on either side."""

        def composed() -> Map:
            weight = F.pad(self.weight, (0, 0, before, after))
            return Map(self.width, weight, F.pad(self.bias, (before, after)), self.is_layer)

        return self._successor(("padded", before, after), composed)

    def plus(self, other: "Map") -> "Map":
        is_layer = self.is_layer or other.is_layer
        return self._successor(
            other,
            lambda: Map(self.width, self.weight + other.weight, self.bias + other.bias, is_layer),
        )

    def _successor(self, key: Hashable, compose: Callable[[], "Map"], held: object = None) -> "Map":
        """``held`` keeps alive the tensors whose ids are in the key."""
        if (known := self._successors.get(key)) is None:
            if len(self._successors) >= _MOST_SUCCESSORS:
                self._successors.clear()
            with torch.no_grad():
                known = self._successors.setdefault(key, (compose(), held))
        return known[0]
