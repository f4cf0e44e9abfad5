"""Corruptions that drop points, or sample the surface unevenly."""

from functools import reduce

import numpy as np
from numpy.random import Generator

from .cloud import Cloud, cluster_sizes


def drop_global(cloud: Cloud, share: float, random: Generator) -> Cloud:
    """A share of the points goes, at random."""
    return cloud.without(random.permutation(len(cloud))[: round(share * len(cloud))])


def drop_local(cloud: Cloud, count: float, random: Generator) -> Cloud:
    """Points go, in 1 to 7 patches."""
    return _with_holes(cloud, cluster_sizes(cloud.scaled_count(count), random), random)


def cutout(cloud: Cloud, patches: int, random: Generator) -> Cloud:
    """Patches of 30 points go."""
    return _with_holes(cloud, _patch_sizes(cloud, patches, 30), random)


def density_decrease(cloud: Cloud, patches: int, random: Generator) -> Cloud:
    """Patches of 100 points lose three quarters of them."""
    for lost in _patch_sizes(cloud, patches, 75):
        patch = cloud.patch(round(lost / 0.75), random)
        cloud = cloud.without(random.permutation(patch)[:lost])
    return cloud


def density_increase(cloud: Cloud, patches: int, random: Generator) -> Cloud:
    """Patches of 100 points are twice as dense, and the rest is drawn with replacement."""
    # The benchmark starts from twice the points that it returns.
    rest, parts = cloud.filled_to(2 * len(cloud), random), []
    sizes = _patch_sizes(cloud, patches, 100)
    for size in sizes:
        patch = rest.patch(size, random)
        parts.append(rest.kept(patch))
        rest = rest.without(patch)
    drawn = rest.kept(random.integers(len(rest), size=len(cloud) - sizes.sum()))
    return reduce(Cloud.joined, [*parts, drawn])


def _patch_sizes(cloud: Cloud, patches: int, size: int) -> np.ndarray:
    """The total is scaled, since rounding each patch up would use up a small cloud."""
    return np.diff(np.arange(patches + 1) * cloud.scaled_count(patches * size) // patches)


def _with_holes(cloud: Cloud, sizes: np.ndarray, random: Generator) -> Cloud:
    for size in sizes:
        cloud = cloud.without(cloud.patch(size, random))
    return cloud
