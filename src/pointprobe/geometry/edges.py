"""Edge convolution without an edge tensor."""

import torch
from torch import Tensor

from ..workers import parallel_map
from .affine import Affine
from .dense import activate, deactivate, dense
from .dispatch import Array, Pullback, as_array, differentiable, empty
from .kernels import routing
from .search import gather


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

    return differentiable(plain, tuned, terms)
