"""Corruptions that move points one by one."""

import numpy as np
from numpy.random import Generator

from .cloud import Cloud, signs


def jitter(cloud: Cloud, deviation: float, random: Generator) -> Cloud:
    """Gaussian noise of the given deviation."""
    return cloud.moved_by(random.normal(0, deviation, cloud.points.shape))


def gaussian(cloud: Cloud, deviation: float, random: Generator) -> Cloud:
    """Gaussian noise of the given deviation, with coordinates clipped to [-1, 1]."""
    return cloud.moved_to(jitter(cloud, deviation, random).points.clip(-1, 1))


def uniform(cloud: Cloud, reach: float, random: Generator) -> Cloud:
    """Uniform noise within the given reach on each axis."""
    return cloud.moved_by(random.uniform(-reach, reach, cloud.points.shape)).fitted_to_cube()


def impulse(cloud: Cloud, count: float, random: Generator) -> Cloud:
    """Some points move by 0.1 along every axis."""
    chosen = random.choice(len(cloud), cloud.scaled_count(count), replace=False)
    offsets = np.zeros_like(cloud.points)
    offsets[chosen] = 0.1 * signs((len(chosen), 3), random)
    return cloud.moved_by(offsets).fitted_to_cube()
