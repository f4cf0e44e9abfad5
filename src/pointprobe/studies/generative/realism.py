"""Whether a cloud is a shape of its class, by geometry alone: an attack would fool a network."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ... import geometry
from ...geometry.grids import splat

# The grid of an outline: its cells along each axis, and how far it reaches from the centre.
_CELLS, _REACH = 16, 1.1
# A cloud is compared with this many of the nearest real ones.
_COMPARED = 5
# The share of real clouds that the comparisons of outlines may reject.
_REJECTED = 0.04
# Thickness is that of this many patches of this many points.
_PATCHES, _PATCH_POINTS = 96, 16
# Real clouds with Gaussian noise of this deviation are examples of what is too thick.
_NOISE, _CALIBRATED = 0.1, 128
MOST_EXAMPLES = 1500


def outlines(clouds: Tensor) -> Tensor:
    """The root of each cloud's share of points in each cell of a coarse grid: [B, cells]."""
    places = (clouds + _REACH) * ((_CELLS - 1) / (2 * _REACH))
    masses = torch.full(clouds.shape[:2], 1 / clouds.shape[1])
    return splat(places, masses, _CELLS).clamp(min=0).sqrt().flatten(1)


def remoteness(these: Tensor, known: Tensor, *, skip: int = 0) -> Tensor:
    """The mean squared distance from outlines to the nearest ``known`` ones but ``skip``: [B]."""
    count = min(_COMPARED + skip, len(known))
    nearest = torch.cdist(these, known).topk(count, largest=False).values
    return nearest[:, skip:].square().mean(dim=1)


def thickness(clouds: Tensor, size: int) -> Tensor:
    """How far small patches spread from their own planes, on ``size`` random points: [B]."""
    order = torch.randperm(clouds.shape[1], generator=torch.Generator().manual_seed(0))
    clouds = clouds[:, order[:size]]
    members = geometry.knn(clouds, min(_PATCH_POINTS, size), queries=clouds[:, :_PATCHES])
    patches = geometry.gather(clouds, members)
    patches = patches - patches.mean(dim=2, keepdim=True)
    variances = torch.linalg.eigvalsh(patches.mT @ patches / patches.shape[2])
    return variances[..., 0].clamp(min=0).sqrt().mean(dim=1)


@dataclass(frozen=True, eq=False)
class ShapeTest:
    """Passes a cloud that is as near to the class, as far from others and as thin as real ones."""

    own: Tensor
    others: Tensor | None
    size: int
    # The most that each of its measures may be.
    limits: Tensor

    @classmethod
    def calibrated(cls, real: Tensor, others: Tensor | None, size: int) -> "ShapeTest":
        """From two or more training clouds of the class, and any of other classes.

        ``size`` is the fewest points that a tested cloud will have.
        """
        real, size = real[:MOST_EXAMPLES], min(size, real.shape[1])
        own, other = outlines(real), None if others is None else outlines(others)
        distances = _distances(own, own, other, skip=1)
        limits = distances.quantile(1 - _REJECTED / len(distances), dim=1)
        some = real[:_CALIBRATED]
        noise = _NOISE * torch.randn(some.shape, generator=torch.Generator().manual_seed(0))
        thickest = thickness(some, size).quantile(0.99)
        between = (thickest + thickness(some + noise, size).quantile(0.02)) / 2
        return cls(own, other, size, torch.cat([limits, thickest.maximum(between)[None]]))

    def measures(self, clouds: Tensor) -> Tensor:
        distances = _distances(outlines(clouds), self.own, self.others)
        return torch.cat([distances, thickness(clouds, self.size)[None]])

    def __call__(self, clouds: Tensor) -> Tensor:
        """[B, N, 3] -> whether each passes [B]."""
        return (self.measures(clouds) <= self.limits[:, None]).all(dim=0)


def _distances(these: Tensor, own: Tensor, others: Tensor | None, skip: int = 0) -> Tensor:
    """From the class, and that beside the distance from other classes: [1 or 2, B]."""
    distance = remoteness(these, own, skip=skip)
    if others is None:
        return distance[None]
    return torch.stack([distance, distance / remoteness(these, others).clamp(min=1e-9)])
