"""The operations that networks and attacks are written in.

Each has a plain PyTorch definition, which runs on any device and in any precision, and kernels
for float32 on the CPU; the dearest also have kernels for NVIDIA cards. Clouds
are channels-last: [B, N, C].
"""

from ..workers import parallel_map, spans, worker_count
from .affine import Affine, checksums
from .batching import Clouds, indices_by_size, map_chunks, map_sizes, stacked
from .dense import activate, dense
from .dispatch import has_gpu_kernels, has_kernels, low_precision, plain_definitions
from .distances import (
    chamfer,
    chamfer_matrix,
    chamfer_one_way,
    changed_points,
    emd,
    hausdorff,
    l2,
    linf,
    neighbour_distances,
    point_l2,
)
from .edges import edge_conv, gathered_max, joined_pairs
from .kernels.simd import HAS_PAIRS
from .max_mean import max_mean_pool
from .normals import estimate_normals
from .pooling import ball_pairs, grouped_mlp, pooled_mlp, pooled_winners
from .precision import lengths, matmul, rotations, widened
from .search import ball_query, farthest_points, gather, knn, nearest_point, top_k
from .spectrum import low_frequencies

__all__ = [
    "HAS_PAIRS",
    "Affine",
    "Clouds",
    "activate",
    "ball_pairs",
    "ball_query",
    "chamfer",
    "chamfer_matrix",
    "chamfer_one_way",
    "changed_points",
    "checksums",
    "dense",
    "edge_conv",
    "emd",
    "estimate_normals",
    "farthest_points",
    "gather",
    "gathered_max",
    "grouped_mlp",
    "has_gpu_kernels",
    "has_kernels",
    "hausdorff",
    "indices_by_size",
    "joined_pairs",
    "knn",
    "l2",
    "lengths",
    "linf",
    "low_frequencies",
    "low_precision",
    "map_chunks",
    "map_sizes",
    "matmul",
    "max_mean_pool",
    "nearest_point",
    "neighbour_distances",
    "parallel_map",
    "plain_definitions",
    "point_l2",
    "pooled_mlp",
    "pooled_winners",
    "rotations",
    "spans",
    "stacked",
    "top_k",
    "widened",
    "worker_count",
]
