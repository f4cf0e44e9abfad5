"""Clouds on paper."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..geometry import Clouds

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWN_POINTS = 4096
_AZIMUTH, _ELEVATION = np.radians(35), np.radians(22)


def thinned(values: np.ndarray, most: int) -> np.ndarray:
    return values[:: -(-len(values) // most)]


def seen_from_above(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How far right, up and away each point is."""
    x, y, z = points.T
    across = x * np.cos(_AZIMUTH) + y * np.sin(_AZIMUTH)
    depth = y * np.cos(_AZIMUTH) - x * np.sin(_AZIMUTH)
    return across, z * np.cos(_ELEVATION) + depth * np.sin(_ELEVATION), depth


def grid(rows: Mapping[str, Clouds]) -> "Figure":
    """A named row for each set of clouds, darker where nearer."""
    from matplotlib.figure import Figure  # It is slow to import.

    columns = max(map(len, rows.values()))
    figure = Figure(figsize=(1.5 * (columns + 1), 1.5 * len(rows)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-3.3, 2.2 * columns - 1.1), aspect="equal")
    axes.set_ylim(1.1 - 2.2 * len(rows), 1.1)
    axes.axis("off")
    for row, (name, clouds) in enumerate(rows.items()):
        axes.text(-3.2, -2.2 * row, name, va="center", fontsize=11, parse_math=False)
        for column, cloud in enumerate(clouds):
            x, y, depth = seen_from_above(thinned(cloud.numpy(force=True), DRAWN_POINTS))
            order = (-depth).argsort()
            places = x[order] + 2.2 * column, y[order] - 2.2 * row
            shades: Any = {"c": depth[order], "cmap": "cividis", "vmin": -0.7, "vmax": 1.1}
            axes.scatter(*places, s=2, linewidths=0, rasterized=True, **shades)
    return figure
