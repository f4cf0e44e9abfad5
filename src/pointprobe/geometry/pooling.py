"""Shared MLPs that end in a max-pool, over whole clouds or over balls.

The kernels never store the pooled layer's output, and keep only the row that won each channel and
the signs of the hidden layers. The backward pass visits those rows alone.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..workers import lazy_map, parallel_map
from .affine import Affine, add_up
from .dispatch import (
    Array,
    Pullback,
    as_array,
    as_rows,
    differentiable,
    empty,
    filled,
    has_gpu_kernels,
    has_kernels,
    is_low_precision,
    with_gradient,
)
from .kernels import products, routing
from .kernels.simd import LANES
from .search import gather

# Rows whose activations stay in cache from one layer to the next.
_BLOCK_ROWS = 2048


def pooled_mlp(x: Tensor, layers: Sequence[Affine]) -> Tensor:
    """Layers with ReLUs between them, then the maximum over points: [B, N, C] -> [B, out]."""

    def plain(x: Tensor, *weights: Tensor) -> Tensor:
        return _plain_mlp(x, weights).max(dim=1).values

    def tuned() -> tuple[Array, Pullback]:
        rows = as_rows(x)
        group = np.arange(len(x)).repeat(x.shape[1])
        pool = _Pool(rows.__getitem__, group, len(x), layers, rectified=False)

        def pullback(gradient: Array) -> list[Array | None]:
            to_rows = filled(0, *rows.shape)
            to_weights = pool.backward(gradient, to_rows.__setitem__)
            return [to_rows, *to_weights]

        return pool.best, pullback

    if has_gpu_kernels(x) and not layers[-1].trainable:
        from .gpu.pools import pooled_layer

        rows, rectifies = _plain_mlp(x, _weights(layers[:-1])), len(layers) > 1

        def plain_last(rows: Tensor, *weights: Tensor) -> Tensor:
            return plain(rows.relu() if rectifies else rows, *weights)

        last, is_exact = layers[-1].on_gpu, not is_low_precision()
        kernels = partial(pooled_layer, rows, last, is_exact, rectifies=rectifies)
        return with_gradient(plain_last, kernels, rows, *_weights(layers[-1:]))
    return differentiable(plain, tuned, x, *_weights(layers))


def pooled_winners(x: Tensor, layers: Sequence[Affine]) -> tuple[Tensor, Tensor]:
    """``pooled_mlp`` without gradients, and the point that gave each of its values [B, out]."""
    if not has_kernels(x):
        with torch.no_grad():
            return _plain_mlp(x, _weights(layers)).max(dim=1)
    group = np.arange(len(x)).repeat(x.shape[1])
    pool = _Pool(as_rows(x).__getitem__, group, len(x), layers, rectified=False)
    # Rows are counted from the start of a block, which is the start of a cloud.
    return torch.from_numpy(pool.best), torch.from_numpy(pool.winner).long() % x.shape[1]


def grouped_mlp(
    members: Tensor, centres: Tensor, balls: Tensor, layers: Sequence[Affine]
) -> Tensor:
    """``pooled_mlp`` of ``relu(members[j] - centres[i])`` over each ball ``i``.

    This is a set abstraction whose first layer has already been applied to the points
    (``members`` [B, N, C]) and to the centres' coordinates (``centres`` [B, S, C]).
    ``balls`` [B, S, K] comes from ``ball_query``. Returns [B, S, out]; -inf for an empty ball.
    """

    def plain(members: Tensor, centres: Tensor, *weights: Tensor) -> Tensor:
        pairs = F.relu(gather(members, balls.clamp(min=0)) - centres[:, :, None])
        values = _plain_mlp(pairs, weights).masked_fill(balls[..., None] < 0, -torch.inf)
        return values.max(dim=2).values

    def tuned() -> tuple[Array, Pullback]:
        member_rows, centre_rows = as_rows(members), as_rows(centres)
        member, centre = (index.numpy() for index in ball_pairs(balls, members.shape[1]))

        def rows(chosen: slice | Array) -> Array:
            first, second = member[chosen], centre[chosen]
            joined = empty(len(first), member_rows.shape[1])
            routing.join_pairs(member_rows, centre_rows, first, second, 0.0, joined)
            return joined

        pool = _Pool(rows, centre, len(centre_rows), layers, rectified=True)

        def pullback(gradient: Array) -> list[Array | None]:
            to_members, to_centres = filled(0, *member_rows.shape), filled(0, *centre_rows.shape)

            def receive(winners: Array, to_winners: Array) -> None:
                pairs = member[winners], centre[winners]
                routing.split_pairs(to_winners, *pairs, to_members, to_centres)

            to_weights = pool.backward(gradient.reshape(pool.best.shape), receive)
            return [to_members, to_centres, *to_weights]

        return pool.best.reshape(*centres.shape[:2], -1), pullback

    inputs = members, centres, *_weights(layers)
    if has_gpu_kernels(members) and len(layers) == 2 and not any(x.trainable for x in layers):
        from .gpu import balls as gpu

        if max(balls.shape[2], len(layers[0].weight)) <= gpu.LARGEST:
            given = members, centres, balls, layers[0].on_gpu, layers[1].on_gpu
            kernels = partial(gpu.grouped_mlp, *given, not is_low_precision())
            return with_gradient(plain, kernels, *inputs)
    return differentiable(plain, tuned, *inputs)


def ball_pairs(balls: Tensor, points: int) -> tuple[Tensor, Tensor]:
    """Every (member, centre) pair of ``balls``, as rows of the flattened batch, by centre."""
    _, centres, size = balls.shape
    (slot,) = (balls.flatten() >= 0).nonzero(as_tuple=True)
    centre = slot // size
    return balls.flatten()[slot] + centre // centres * points, centre


def _weights(layers: Sequence[Affine]) -> list[Tensor]:
    return [tensor for layer in layers for tensor in (layer.weight, layer.bias)]


def _plain_mlp(x: Tensor, weights: Sequence[Tensor]) -> Tensor:
    for index in range(0, len(weights), 2):
        x = F.linear(F.relu(x) if index else x, weights[index], weights[index + 1])
    return x


class _Pool:
    """The tuned MLP and maximum over rows that are sorted by ``group`` and made on demand.

    ``rectified`` says that the rows are the output of a ReLU, which the backward pass includes.
    """

    def __init__(
        self,
        rows: Callable[[slice | Array], Array],
        group: Array,
        count: int,
        layers: Sequence[Affine],
        *,
        rectified: bool,
    ) -> None:
        self.rows, self.hidden, self.last = rows, layers[:-1], layers[-1]
        self.best = filled(-np.inf, count, len(self.last.weight))
        self.winner = filled(0, *self.best.shape, dtype=torch.int32)
        firsts = np.unique(group[::_BLOCK_ROWS])
        starts = np.searchsorted(group, firsts)
        self.blocks = [
            (slice(*groups), slice(*span))
            for groups, span in zip(
                pairwise([*firsts, count]), pairwise([*starts, len(group)]), strict=True
            )
        ]

        # Of each layer's input.
        self.signs = [
            np.empty((len(group), -(-layer.weight.shape[1] // LANES)), np.uint64)
            if rectified or depth
            else None
            for depth, layer in enumerate(layers)
        ]

        def forward(block: tuple[slice, slice]) -> None:
            span = block[1]
            activations = self._activations(span)
            for activation, signs in zip(activations, self.signs, strict=True):
                if signs is not None:
                    routing.note_signs(activation, signs[span])
            operands = self.last.forward.operands(activations[-1])
            products.linear_max(*operands, group[span], self.best, self.winner)

        parallel_map(forward, self.blocks)

    def _activations(self, chosen: slice | Array) -> list[Array]:
        activations = [self.rows(chosen)]
        for layer in self.hidden:
            activations.append(layer.forward(activations[-1], 0.0))
        return activations

    def backward(
        self, gradient: Array, receive: Callable[[Array, Array], None]
    ) -> list[Array | None]:
        """Give ``receive`` the winning rows with their gradients, and return the weights'."""
        gradient = np.where(self.best == -np.inf, np.float32(0), gradient)
        weight = as_array(self.last.weight)
        trainable = any(layer.trainable for layer in (*self.hidden, self.last))

        def backward(block: tuple[slice, slice]) -> tuple[Array, Array, list[Array | None]]:
            groups, span = block
            winner, pooled = self.winner[groups], gradient[groups]
            winners, place = routing.winning_rows(winner, pooled, span.stop - span.start)
            winners += span.start
            inputs = self._activations(winners) if trainable else []

            to_weights: list[Array | None] = [None] * (2 * len(self.signs))
            if self.last.trainable:
                to_weights[-2:] = filled(0, *weight.shape), pooled.sum(0)
                routing.unpool(winner, place, pooled, inputs[-1], to_weights[-2], True)
            to_rows = filled(0, len(winners), weight.shape[1])
            routing.unpool(winner, place, pooled, weight, to_rows, False)
            for depth, layer in reversed(list(enumerate(self.hidden))):
                routing.gate_by_signs(to_rows, self.signs[depth + 1], winners)
                if trainable:
                    to_weights[2 * depth : 2 * depth + 2] = layer.gradients(inputs[depth], to_rows)
                to_rows = layer.backward(to_rows)
            if self.signs[0] is not None:
                routing.gate_by_signs(to_rows, self.signs[0], winners)
            return winners, to_rows, to_weights

        # In order, for sums that do not depend on the workers; lazily, while rows are in cache.
        to_weights = []
        for winners, to_rows, parts in lazy_map(backward, self.blocks):
            receive(winners, to_rows)
            to_weights.append(parts)
        return add_up(to_weights)
