"""Linear maps of the whole cloud. The benchmarks are y up, so their y is z here, and z is y."""

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from .cloud import Cloud, signs


def scale(cloud: Cloud, most: float, random: Generator) -> Cloud:
    """Each axis is stretched or squeezed by up to the given factor."""
    return cloud.moved_to(cloud.points * random.uniform(1 / most, most, 3)).fitted_to_sphere()


def rotate(cloud: Cloud, degrees: float, random: Generator) -> Cloud:
    """A turn about each axis, of up to the given angle."""
    return _turned(cloud, "yzx", random.uniform(-degrees, degrees, 3))


def rotation(cloud: Cloud, degrees: float, random: Generator) -> Cloud:
    """A turn about each axis, of the given angle give or take 2.5 degrees."""
    angles = random.uniform(degrees - 2.5, degrees + 2.5, 3) * signs(3, random)
    return _turned(cloud, "xzy", angles).fitted_to_cube()


def shear(cloud: Cloud, slope: float, random: Generator) -> Cloud:
    """Heights stay, and x and y each gain multiples of the other two axes."""
    yx, zx, xy, zy = random.uniform(slope - 0.05, slope + 0.05, 4) * signs(4, random)
    matrix = np.array([[1, xy, 0], [yx, 1, 0], [zx, zy, 1]])
    return cloud.moved_to(cloud.points @ matrix).fitted_to_cube()


def _turned(cloud: Cloud, axes: str, degrees: np.ndarray) -> Cloud:
    """About each of ``axes`` in turn."""
    return cloud.moved_to(Rotation.from_euler(axes, degrees, degrees=True).apply(cloud.points))
