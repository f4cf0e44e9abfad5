"""Edge convolution without an edge tensor."""

from typing import Any

import torch
from torch import Tensor

from ..workers import parallel_map, spans
from .affine import Affine
from .dense import activate, deactivate, dense
from .dispatch import Array, Pullback, as_array, differentiable, empty, filled
from .kernels import routing
from .search import gather

# Rows that stay in cache from one kernel to the next.
_BLOCK_ROWS = 2048


def edge_conv(x: Tensor, neighbours: Tensor, layer: Affine, slope: float) -> Tensor:
    """``max_j activate(layer([x_j - x_i, x_i]))`` over each point's neighbours.

    ``x`` is [B, N, C], ``neighbours`` [B, N, k] and the result [B, N, out]. The layer is a sum of
    a term in ``x_j`` and one in ``x_i``, and the activation is monotone, so the weights are
    applied once a point and the maximum is taken afterwards.
    """
    terms = dense(x, layer.edge_terms)

    def plain(terms: Tensor) -> Tensor:
        as_neighbour, as_centre = terms.chunk(2, dim=2)
        return activate(gather(as_neighbour, neighbours).max(dim=2).values + as_centre, slope)

    def tuned() -> tuple[Array, Pullback]:
        clouds, index = as_array(terms), as_array(neighbours)
        result = empty(*x.shape[:2], len(layer.weight))
        winner = empty(*result.shape, dtype=torch.int32)
        parallel_map(
            lambda i: routing.neighbour_max(
                clouds[i], index[i], float(slope), result[i], winner[i]
            ),
            range(len(clouds)),
        )

        def pullback(gradient: Array) -> list[Array]:
            to_terms = empty(*clouds.shape)

            def backward(i: int) -> None:
                to_terms[i] = 0
                to_sums = deactivate(gradient[i], result[i], slope)
                routing.neighbour_unmax(to_sums, winner[i], to_terms[i])

            parallel_map(backward, range(len(clouds)))
            return [to_terms]

        return result, pullback

    def on_gpu() -> Any:
        from .gpu.edges import neighbour_max

        return neighbour_max(terms, neighbours, slope)

    return differentiable(plain, tuned, terms, on_gpu=on_gpu)


def gathered_max(table: Tensor, groups: Tensor) -> Tensor:
    """The maximum over each group's rows of ``table``: [M, C], [G, k] -> [G, C]."""

    def plain(table: Tensor) -> Tensor:
        return gather(table[None], groups[None])[0].max(dim=1).values

    def tuned() -> tuple[Array, Pullback]:
        rows, index = as_array(table), as_array(groups)
        result = empty(len(index), rows.shape[1])
        winner = empty(*result.shape, dtype=torch.int32)
        # The kernel's terms of the centre lie past the end of these rows, and so count as zero.
        routing.neighbour_max(rows, index, 1.0, result, winner)

        def pullback(gradient: Array) -> list[Array]:
            to_rows = filled(0, *rows.shape)
            routing.neighbour_unmax(gradient, winner, to_rows)
            return [to_rows]

        return result, pullback

    return differentiable(plain, tuned, table)


def joined_pairs(
    members: Tensor, centres: Tensor, member: Tensor, centre: Tensor, slope: float
) -> Tensor:
    """``activate(members[member] - centres[centre])``: [M, C], [S, C], [R], [R] -> [R, C]."""

    def plain(members: Tensor, centres: Tensor) -> Tensor:
        return activate(members.index_select(0, member) - centres.index_select(0, centre), slope)

    def tuned() -> tuple[Array, Pullback]:
        pairs, result = (as_array(member), as_array(centre)), empty(len(member), members.shape[1])
        routing.join_pairs(as_array(members), as_array(centres), *pairs, float(slope), result)

        def pullback(gradient: Array) -> list[Array]:
            to_terms = [filled(0, *members.shape), filled(0, *centres.shape)]
            for rows in spans(len(result), _BLOCK_ROWS):
                to_sums = deactivate(gradient[rows], result[rows], slope)
                routing.split_pairs(to_sums, pairs[0][rows], pairs[1][rows], *to_terms)
            return to_terms

        return result, pullback

    return differentiable(plain, tuned, members, centres)
