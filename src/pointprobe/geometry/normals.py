"""Surface normals from points alone."""

import torch
from torch import Tensor

from .search import gather, knn


@torch.no_grad()
def estimate_normals(points: Tensor, k: int = 16) -> Tensor:
    """Unit normals [B, N, 3]: the axis of least spread of each point's ``k`` neighbours.

    Each points away from the cloud's centroid. They carry no gradient, since an eigenvector's
    is unbounded where a neighbourhood is round or straight.
    """
    patches = gather(points, knn(points, k))
    patches = patches - patches.mean(dim=2, keepdim=True)
    normals = torch.linalg.eigh(patches.mT @ patches).eigenvectors[..., 0]
    outwards = (normals * (points - points.mean(dim=1, keepdim=True))).sum(dim=2, keepdim=True)
    return torch.where(outwards < 0, -normals, normals)
