"""Drawing points from surfaces and from larger clouds."""

from functools import lru_cache

import numpy as np

from ..errors import InputError


def sample_surface(triangles: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """``count`` points [count, 3], uniform by area over ``triangles`` [T, 3, 3]."""
    corner, edges = triangles[:, 0], triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1).cumsum()
    if not 0 < areas[-1] < np.inf:
        raise InputError("the mesh has no area, or a vertex that is not finite")
    chosen = areas.searchsorted(random.random(count) * areas[-1], side="right")
    weights = random.random((count, 2))
    weights = np.where(weights.sum(axis=1, keepdims=True) > 1, 1 - weights, weights)
    return corner[chosen] + np.einsum("nw,nwc->nc", weights, edges[chosen])


@lru_cache(maxsize=1)  # A cloud's features ask for the same rows as its points.
def _resampled_rows(size: int, count: int) -> np.ndarray:
    """``count`` of ``size`` rows in a fixed random order, with repeats if there are too few."""
    chosen = np.random.default_rng(0).choice(size, min(count, size), replace=False)
    return np.resize(chosen, count)


def resample(cloud: np.ndarray, count: int, ordered: bool = False) -> np.ndarray:
    """Exactly ``count`` rows. Which ones depends only on the sizes, so features follow points.

    In an ``ordered`` cloud, the first points stand for the whole.
    """
    if len(cloud) == count or (ordered and len(cloud) > count):
        return cloud[:count]
    return cloud[_resampled_rows(len(cloud), count)]
