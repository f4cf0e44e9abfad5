"""DGCNN's last shared layer, which is pooled by both maximum and mean."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..workers import parallel_map, spans
from .affine import Affine, add_up
from .dense import activate, deactivate
from .dispatch import Array, Pullback, as_array, differentiable, empty, filled, is_low_precision
from .kernels import products, routing
from .kernels.simd import LANES

_BLOCK_ROWS = 1024


def max_mean_pool(x: Tensor, layer: Affine, slope: float) -> Tensor:
    """Maximum and mean over points of ``activate(layer(x))``, joined: [B, N, C] -> [B, 2 out]."""
    slope = float(slope)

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
        np.maximum(pooled[:, 0], np.float32(slope) * pooled[:, 0], out=pooled[:, 0])
        pooled[:, 1] /= size

        def pullback(gradient: Array) -> list[Array | None]:
            gradient = gradient.reshape(count, 2, width)
            to_max = deactivate(gradient[:, 0].copy(), pooled[:, 0].copy(), slope)[:, None]
            to_mean = gradient[:, 1:] / np.float32(size)
            to_clouds, weight = empty(*clouds.shape), as_array(layer.weight)
            place = np.arange(size, dtype=np.int32)

            def to_points(i: int) -> None:
                for rows in spans(size, _BLOCK_ROWS):
                    work = empty(routing.TABLE_ROWS + rows.stop - rows.start, LANES)
                    routing.unmean(
                        signs[i, rows], to_mean[i], slope, weight, work, to_clouds[i, rows]
                    )
                routing.unpool(winner[i], place, to_max[i], weight, to_clouds[i], False)

            def to_layer(block: slice) -> list[Array | None]:
                spread = empty(block.stop - block.start, size, width)
                for i, rows in enumerate(spread, block.start):
                    routing.spread_mean(signs[i], to_mean[i], slope, rows)
                    rows[winner[i, 0], np.arange(width)] += to_max[i, 0]
                return layer.gradients(
                    clouds[block].reshape(-1, x.shape[2]), spread.reshape(-1, width)
                )

            parallel_map(to_points, range(count))
            if not layer.trainable:
                return [to_clouds, None, None]
            return [to_clouds, *add_up(parallel_map(to_layer, spans(count, _BLOCK_ROWS // size)))]

        return pooled.reshape(count, -1), pullback

    def on_gpu() -> Any:
        from .gpu.pools import pooled_layer

        return pooled_layer(x, layer.on_gpu, not is_low_precision(), slope)

    frozen = None if layer.trainable else on_gpu
    return differentiable(plain, tuned, x, layer.weight, layer.bias, on_gpu=frozen)
