"""Shared MLPs that end in a max-pool, over whole clouds or over balls.

The kernels never store the pooled layer's output, and keep only the row that won each channel.
The backward pass recomputes the hidden layers for those rows alone.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .affine import Affine, add_up
from .dense import deactivate
from .dispatch import Array, Pullback, as_array, as_rows, differentiable, empty, filled
from .kernels import products, routing
from .search import gather
from .workers import parallel_map

# Rows whose activations stay in cache from one layer to the next.
_BLOCK_ROWS = 2048


def pooled_mlp(x: Tensor, layers: Sequence[Affine]) -> Tensor:
    """Layers with ReLUs between them, then the maximum over points: [B, N, C] -> [B, out]."""

    def plain(x: Tensor, *weights: Tensor) -> Tensor:
        return _plain_mlp(x, weights).max(dim=1).values

    def tuned() -> tuple[Array, Pullback]:
        rows = as_rows(x)
        pool = _Pool(rows.__getitem__, np.arange(len(x)).repeat(x.shape[1]), len(x), layers)

        def pullback(gradient: Array) -> list[Array | None]:
            to_rows = filled(0, *rows.shape)
            blocks, to_weights = pool.backward(gradient, slope=1)
            for winners, to_winners in blocks:
                to_rows[winners] = to_winners
            return [to_rows, *to_weights]

        return pool.best, pullback

    return differentiable(plain, tuned, x, *_weights(layers))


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
            routing.join_pairs(member_rows, centre_rows, first, second, joined)
            return joined

        pool = _Pool(rows, centre, len(centre_rows), layers)

        def pullback(gradient: Array) -> list[Array | None]:
            to_members, to_centres = filled(0, *member_rows.shape), filled(0, *centre_rows.shape)
            blocks, to_weights = pool.backward(gradient.reshape(pool.best.shape), slope=0)
            for winners, to_winners in blocks:
                routing.add_rows(to_winners, member[winners], 1.0, to_members)
                routing.add_rows(to_winners, centre[winners], -1.0, to_centres)
            return [to_members, to_centres, *to_weights]

        return pool.best.reshape(*centres.shape[:2], -1), pullback

    return differentiable(plain, tuned, members, centres, *_weights(layers))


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
    """The tuned MLP and maximum over rows that are sorted by ``group`` and made on demand."""

    def __init__(
        self,
        rows: Callable[[slice | Array], Array],
        group: Array,
        count: int,
        layers: Sequence[Affine],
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

        def forward(block: tuple[slice, slice]) -> None:
            span = block[1]
            operands = self.last.forward.operands(self._activations(span)[-1])
            products.linear_max(*operands, group[span], self.best, self.winner)

        parallel_map(forward, self.blocks)

    def _activations(self, chosen: slice | Array) -> list[Array]:
        activations = [self.rows(chosen)]
        for layer in self.hidden:
            activations.append(layer.forward(activations[-1], 0.0))
        return activations

    def backward(
        self, gradient: Array, slope: float
    ) -> tuple[list[tuple[Array, Array]], list[Array | None]]:
        """Each block's winning rows with their gradients, and the weights' gradients.

        ``slope`` is that of the activation which made the rows.
        """
        gradient = np.where(self.best == -np.inf, np.float32(0), gradient)

        def backward(block: tuple[slice, slice]) -> tuple[tuple[Array, Array], list[Array | None]]:
            groups, span = block
            winner, pooled = self.winner[groups], gradient[groups]
            winners, place = routing.winning_rows(winner, pooled, span.stop - span.start)
            winners += span.start
            *inputs, features = self._activations(winners)
            weight = as_array(self.last.weight)

            to_weights: list[Array | None] = [None, None]
            if self.last.trainable:
                to_weights = [filled(0, *weight.shape), pooled.sum(0)]
                routing.unpool(winner, place, pooled, features, to_weights[0], True)
            to_rows = filled(0, *features.shape)
            routing.unpool(winner, place, pooled, weight, to_rows, False)
            for layer, rows in zip(self.hidden[::-1], inputs[::-1], strict=True):
                to_rows = deactivate(to_rows, features, 0)
                to_weights = layer.gradients(rows, to_rows) + to_weights
                to_rows, features = layer.backward(to_rows), rows
            return (winners, deactivate(to_rows, features, slope)), to_weights

        results = parallel_map(backward, self.blocks)
        return [rows for rows, _ in results], add_up([weights for _, weights in results])
