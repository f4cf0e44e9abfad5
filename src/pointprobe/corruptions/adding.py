"""Corruptions that add points, which follow the cloud's own."""

import numpy as np
from numpy.random import Generator

from .cloud import Cloud, cluster_sizes, directions


def add_global(cloud: Cloud, count: float, random: Generator) -> Cloud:
    """New points, uniform in the unit ball."""
    added = cloud.scaled_count(count)
    return cloud.with_added(directions(added, random) * np.cbrt(random.random((added, 1))))


def add_local(cloud: Cloud, count: float, random: Generator) -> Cloud:
    """New points, in 1 to 7 Gaussian blobs on the surface."""
    sizes = cluster_sizes(cloud.scaled_count(count), random)
    centres = cloud.points[random.integers(len(cloud), size=len(sizes))]
    deviations = random.uniform(0.075, 0.125, (len(sizes), 1))
    points = random.normal(centres.repeat(sizes, axis=0), deviations.repeat(sizes, axis=0))
    # Those outside the unit ball are mirrored into it.
    return cloud.with_added(points / np.square(points).sum(axis=1, keepdims=True).clip(min=1))


def background(cloud: Cloud, count: float, random: Generator) -> Cloud:
    """New points, uniform in the cube [-1, 1]."""
    return cloud.with_added(random.uniform(-1, 1, (cloud.scaled_count(count), 3))).fitted_to_cube()


def upsampling(cloud: Cloud, count: float, random: Generator) -> Cloud:
    """Some points get a copy, within 0.05 on each axis."""
    copied = cloud.points[random.choice(len(cloud), cloud.scaled_count(count), replace=False)]
    return cloud.with_added(copied + random.uniform(-0.05, 0.05, copied.shape)).fitted_to_cube()
