"""What chance does with as much change as an attack made."""

import numpy as np
import torch
from torch import Tensor

from ... import geometry


def noise_among(
    clean: Tensor, points: Tensor, movable: Tensor, random: np.random.Generator
) -> Tensor:
    """``matched_noise`` on the ``movable`` points [N] alone."""
    return clean.index_put((movable,), matched_noise(clean[movable], points[movable], random))


def matched_noise(clean: Tensor, points: Tensor, random: np.random.Generator) -> Tensor:
    """The attack's own displacements, shuffled among the points and given random signs.

    Every norm of the displacement is the attack's, so whatever the control achieves is due to
    distortion alone. As many points are dropped, at random; added points, which come last, are as
    far from random points as they were from their nearest.
    """
    size, signs = len(clean), torch.from_numpy(random.choice([-1.0, 1.0], points.shape)).to(clean)
    order = random.permutation(size)
    if len(points) == size:
        return clean + (points - clean)[order] * signs
    if len(points) < size:
        return clean[np.sort(order[: len(points)])]
    added = points[size:]
    offsets = added - clean[geometry.nearest_point(added[None], clean[None])[0]]
    return torch.cat([clean, clean[np.resize(order, len(added))] + offsets * signs[size:]])
