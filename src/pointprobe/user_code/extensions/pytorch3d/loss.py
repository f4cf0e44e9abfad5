"""`pytorch3d.loss`, which files import beside their classifier."""

from torch import Tensor

from .... import geometry


def chamfer_distance(x: Tensor, y: Tensor) -> tuple[Tensor, None]:
    """With the original's defaults: the batch's mean, and no loss on normals."""
    return geometry.chamfer(x, y).mean(), None
