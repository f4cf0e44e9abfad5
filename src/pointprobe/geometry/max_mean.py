"""DGCNN's last shared layer, which is pooled by both maximum and mean."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .affine import Affine, add_up
from .dense import activate, deactivate
from .dispatch import Array, Pullback, as_array, differentiable, empty, filled
from .kernels import products, routing
from .kernels.simd import LANES
from .workers import parallel_map, shares

_BLOCK_ROWS = 1024


def max_mean_pool(x: Tensor, layer: Affine, slope: float) -> Tensor:
    """Maximum and mean over points of ``activate(layer(x))``, joined: [B, N, C] -> [B, 2 out]."""

    def plain(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        features = activate(F.linear(x, weight, bias), slope)
        return torch.cat([features.max(dim=1).values, features.mean(dim=1)], dim=1)

    def tuned() -> tuple[Array, Pullback]:
        clouds = as_array(x)
        count, size, width = len(x), x.shape[1], len(layer.weight)
        pooled = filled(0, count, 2, width)
        pooled[:, 0] = -np.inf
        winner = filled(0, count, 1, width, dtype=torch.int32)
        signs = np.empty((count, size, -(-width // LANES)), np.uint64)

        def forward(cloud: int) -> None:
            operands = layer.forward.operands(clouds[cloud])
            products.linear_max_sum(*operands, slope, pooled[cloud], winner[cloud], signs[cloud])

        parallel_map(forward, range(count))
        pooled[:, 1] /= size

        def pullback(gradient: Array) -> list[Array | None]:
            gradient = gradient.reshape(count, 2, width)
            to_max = deactivate(gradient[:, 0].copy(), pooled[:, 0].copy(), slope)
            to_mean = gradient[:, 1:] / np.float32(size)
            to_clouds = empty(*clouds.shape)

            def backward(share: slice) -> list[Array | None]:
                totals: list[list[Array | None]] = []
                step = max(_BLOCK_ROWS // size, 1)
                for first in range(share.start, share.stop, step):
                    block = slice(first, min(first + step, share.stop))
                    spread = empty(block.stop - first, size, width)
                    for cloud, rows in enumerate(spread, first):
                        routing.spread_max_mean(
                            signs[cloud],
                            winner[cloud, 0],
                            to_max[cloud],
                            to_mean[cloud],
                            slope,
                            rows,
                        )
                    spread = spread.reshape(-1, width)
                    layer.backward(spread, out=to_clouds[block].reshape(len(spread), -1))
                    found = layer.gradients(clouds[block].reshape(len(spread), -1), spread)
                    totals = [add_up([*totals, found])]
                return totals[0]

            return [to_clouds, *add_up(parallel_map(backward, shares(count)))]

        return pooled.reshape(count, -1), pullback

    return differentiable(plain, tuned, x, layer.weight, layer.bias)
