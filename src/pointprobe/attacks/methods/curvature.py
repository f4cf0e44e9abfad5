"""How sharply a surface bends at each point, as GeoA3 defines it and HiT-ADV takes over."""

from torch import Tensor
from torch.nn.functional import normalize

from ... import geometry


def nearest_others(points: Tensor, k: int) -> Tensor:
    """The indices [B, N, k] of each point's neighbours, without itself."""
    return geometry.knn(points, k + 1)[..., 1:]


def curvatures(points: Tensor, normals: Tensor, neighbours: Tensor) -> Tensor:
    """The mean absolute cosine between each normal and the directions to the neighbours: [B, N]."""
    directions = normalize(geometry.gather(points, neighbours) - points[:, :, None], dim=3)
    return (directions * normals[:, :, None]).sum(dim=3).abs().mean(dim=2)
