"""Smooth deformations, from random moves of a 5 × 5 × 5 lattice on the cube [-1, 1]."""

from itertools import product

import numpy as np
from numpy.random import Generator
from scipy.interpolate import RBFInterpolator
from scipy.special import comb

from .cloud import Cloud, directions

_SIDE = 5
_NODES = np.array(list(product(np.linspace(-1, 1, _SIDE), repeat=3)))
# Of the radial functions: PyGeM's default, which the benchmark keeps.
_RADIUS = 0.5


def free_form(cloud: Cloud, reach: float, random: Generator) -> Cloud:
    """A Bernstein lattice bends the cloud; its nodes move by up to a share of the cube's side."""
    moves = 2 * random.uniform(-reach, reach, (_SIDE, _SIDE, _SIDE, 3))
    places, powers = ((cloud.points.T + 1) / 2).clip(0, 1)[..., None], np.arange(_SIDE)
    x, y, z = comb(_SIDE - 1, powers) * places**powers * (1 - places) ** powers[::-1]
    offsets = np.einsum("ni,nj,nijc->nc", x, y, np.tensordot(z, moves, (1, 2)), optimize=True)
    return cloud.moved_by(offsets).fitted_to_cube()


def rbf(cloud: Cloud, distance: float, random: Generator) -> Cloud:
    """Each node of a lattice moves by the given distance, and multiquadrics interpolate."""
    return _interpolated(cloud, "multiquadric", distance, random)


def inverse_rbf(cloud: Cloud, distance: float, random: Generator) -> Cloud:
    """Each node of a lattice moves by the given distance, and inverse multiquadrics interpolate."""
    return _interpolated(cloud, "inverse_multiquadric", distance, random)


def _interpolated(cloud: Cloud, kernel: str, distance: float, random: Generator) -> Cloud:
    moves = distance * directions(len(_NODES), random)
    field = RBFInterpolator(_NODES, moves, kernel=kernel, epsilon=1 / _RADIUS, degree=1)
    return cloud.moved_by(field(cloud.points)).fitted_to_cube()
