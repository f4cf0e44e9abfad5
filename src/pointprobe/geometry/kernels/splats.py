"""Spreading points over a cubic grid by cubic B-splines, and the gradient of that.

The grids here have a ``MARGIN`` of cells on every side, so that no write needs a test.
"""

from typing import Any

import numpy as np

from .simd import inlined, kernel

Array = np.ndarray
MARGIN = 3
_HALF, _SIXTH, _ONE = np.float32(1 / 2), np.float32(1 / 6), np.float32(1)


@inlined
def _reaches(place: Array, size: int) -> bool:
    x, y, z = place[0], place[1], place[2]
    return -2 < x < size + 1 and -2 < y < size + 1 and -2 < z < size + 1


@inlined
def _spline(coordinate: Any) -> Any:
    """The first of the four cells that a coordinate reaches, its shares and their slopes."""
    floor = np.floor(coordinate)
    t = coordinate - floor
    u = _ONE - t
    first, last = _SIXTH * u * u * u, _SIXTH * t * t * t
    second = _HALF * t * t * t - t * t + np.float32(2 / 3)
    shares = first, second, _ONE - first - second - last, last
    rise, fall = _HALF * t * t, -_HALF * u * u
    bend = np.float32(3) * rise - t - t
    return np.uintp(int(floor) - 1 + MARGIN), shares, (fall, bend, -fall - bend - rise, rise)


@kernel
def spread(places: Array, masses: Array, grids: Array) -> None:
    """Add ``masses`` [B, N] at ``places`` [B, N, 3] to ``grids``."""
    size = grids.shape[1] - 2 * MARGIN
    for cloud in range(len(places)):
        grid = grids[cloud]
        for point in range(places.shape[1]):
            place = places[cloud, point]
            if not _reaches(place, size):
                continue
            x, along_x, _ = _spline(place[0])
            y, along_y, _ = _spline(place[1])
            z, along_z, _ = _spline(place[2])
            for i in range(4):
                for j in range(4):
                    share = masses[cloud, point] * along_x[i] * along_y[j]
                    for k in range(4):
                        cell = x + np.uintp(i), y + np.uintp(j), z + np.uintp(k)
                        grid[cell] += share * along_z[k]


@kernel
def read(places: Array, grids: Array, values: Array, slopes: Array) -> None:
    """The spline through ``grids`` at each place: ``values`` [B, N] and ``slopes`` [B, N, 3]."""
    size, zero = grids.shape[1] - 2 * MARGIN, np.float32(0)
    for cloud in range(len(places)):
        grid = grids[cloud]
        for point in range(places.shape[1]):
            place = places[cloud, point]
            value = to_x = to_y = to_z = zero
            if _reaches(place, size):
                x, along_x, slope_x = _spline(place[0])
                y, along_y, slope_y = _spline(place[1])
                z, along_z, slope_z = _spline(place[2])
                for i in range(4):
                    plane = plane_y = plane_z = zero
                    for j in range(4):
                        line = line_z = zero
                        for k in range(4):
                            held = grid[x + np.uintp(i), y + np.uintp(j), z + np.uintp(k)]
                            line += held * along_z[k]
                            line_z += held * slope_z[k]
                        plane += line * along_y[j]
                        plane_y += line * slope_y[j]
                        plane_z += line_z * along_y[j]
                    value += plane * along_x[i]
                    to_x += plane * slope_x[i]
                    to_y += plane_y * along_x[i]
                    to_z += plane_z * along_x[i]
            values[cloud, point] = value
            slopes[cloud, point, 0], slopes[cloud, point, 1] = to_x, to_y
            slopes[cloud, point, 2] = to_z
