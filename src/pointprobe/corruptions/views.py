"""What one sensor sees. The benchmark renders meshes; these need only the points."""

import numpy as np
from numpy.random import Generator
from scipy.spatial import ConvexHull, QhullError

from .cloud import Cloud

# The radius of the mirror in hidden-point removal, over the root of the number of points. A larger
# one sees further into hollows, but also through the gaps of a sparse surface.
_MIRROR = 5
_LINE_SPACING = np.radians(1)


def occlusion(cloud: Cloud, azimuth: float, random: Generator) -> Cloud:
    """One view, from 30 to 60 degrees above. A severity is a side, not a strength."""
    eye = _eye(3, azimuth, random.uniform(30, 60), random)
    return _view(cloud, eye, random).fitted_to_cube()


def lidar(cloud: Cloud, azimuth: float, random: Generator) -> Cloud:
    """One view, on scan lines 1 degree apart. A severity is a side, not a strength."""
    eye = _eye(5, azimuth, 22.5, random)
    view = _view(cloud, eye, random)
    rays = view.points - eye
    ranges, bearings = np.linalg.norm(rays, axis=1), np.arctan2(rays[:, 1], rays[:, 0])
    pitches = np.arcsin(rays[:, 2] / ranges)
    bands, within = np.divmod((pitches.max() - pitches) / _LINE_SPACING, 1)
    lines = pitches.max() - (bands + 0.5) * _LINE_SPACING
    snapped = view.moved_to(eye + ranges[:, None] * _towards(bearings, lines))
    hit = np.flatnonzero(np.abs(within - 0.5) <= 0.25)
    if not len(hit):  # The cloud is thinner than a band.
        hit = np.arange(len(view))
    return snapped.kept(random.choice(hit, cloud.scaled_count(768)))


def visible(points: np.ndarray, eye: np.ndarray) -> np.ndarray:
    """The positions of the ``points`` [N, 3] that can be seen from ``eye`` (Katz et al. 2007)."""
    rays = points - eye
    ranges = np.linalg.norm(rays, axis=1, keepdims=True)
    mirrored = rays * (2 * _MIRROR * len(points) ** 0.5 / ranges - 1)
    try:
        corners = ConvexHull(np.vstack([mirrored, np.zeros(3)])).vertices
    except QhullError:  # The points span no area as seen from the eye, so they hide nothing.
        return np.arange(len(points))
    return corners[corners < len(points)]


def _towards(azimuth: np.ndarray, elevation: np.ndarray) -> np.ndarray:
    level = np.cos(elevation)
    return np.stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)], axis=-1)


def _eye(distance: float, azimuth: float, elevation: float, random: Generator) -> np.ndarray:
    """Angles are in degrees. The five views' ranges of azimuth make up the circle."""
    return distance * _towards(*np.radians([azimuth + random.uniform(-36, 36), elevation]))


def _view(cloud: Cloud, eye: np.ndarray, random: Generator) -> Cloud:
    """As many points as the cloud has, on its visible side, as a depth image would give."""
    cloud = cloud.fitted_to_cube()
    return cloud.kept(visible(cloud.points, eye)).filled_to(len(cloud), random)
