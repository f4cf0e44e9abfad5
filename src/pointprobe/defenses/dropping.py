"""What the defences that drop points share."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from .. import geometry
from ..geometry import Clouds
from ..randomness import Draws

Drop = Annotated[float, Field(ge=0, lt=1, description="The share of the points to drop.")]
Refill = Annotated[
    bool, Field(description="Restore the cloud's size with random repeats of the points kept.")
]


def remaining(points: Tensor, is_kept: Tensor, refill: Draws | None) -> Clouds:
    """The ``points`` [B, N, 3] that ``is_kept`` [B, N] marks, after any repeats of them."""
    if refill is None:
        return [cloud[kept] for cloud, kept in zip(points, is_kept, strict=True)]
    size, count = points.shape[1], is_kept.sum(dim=1, keepdim=True)
    order = is_kept.byte().argsort(dim=1, stable=True)  # The dropped ones come first.
    places = torch.arange(size, device=points.device)
    places = torch.where(places < size - count, size - count + refill.integers(count, size), places)
    return geometry.gather(points, order.gather(1, places))
