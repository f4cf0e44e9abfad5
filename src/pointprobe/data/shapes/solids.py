"""The solids that the built-in shapes are made of, each as triangles [T, 3, 3]."""

from collections.abc import Sequence

import numpy as np

Span = tuple[float, float]
_SIDES = 24


def loft(rings: Sequence[np.ndarray], *, caps: bool = True) -> np.ndarray:
    """The skin through closed outlines [V, 3] that have equally many corners."""
    outlines = np.array(rings, float)
    if caps:
        ends = np.broadcast_to(outlines[[0, -1]].mean(axis=1, keepdims=True), outlines[:2].shape)
        outlines = np.concatenate([ends[:1], outlines, ends[1:]])
    shifted = np.roll(outlines, -1, axis=1)
    a, b, c, d = outlines[:-1], shifted[:-1], shifted[1:], outlines[1:]
    return np.concatenate(
        [np.stack(corners, axis=2) for corners in ((a, b, c), (a, c, d))]
    ).reshape(-1, 3, 3)


def rectangle(x: Span, y: Span, z: float) -> np.ndarray:
    return np.array([[x[0], y[0], z], [x[1], y[0], z], [x[1], y[1], z], [x[0], y[1], z]])


def ellipse(x_radius: float, y_radius: float, z: float, y: float = 0) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, _SIDES, endpoint=False)
    return np.stack(
        [x_radius * np.cos(angles), y + y_radius * np.sin(angles), np.full(_SIDES, z)], 1
    )


def box(x: Span, y: Span, z: Span, lean: float = 0) -> np.ndarray:
    """A box whose top is moved by ``lean`` along y."""
    return loft([rectangle(x, y, z[0]), rectangle(x, (y[0] + lean, y[1] + lean), z[1])])


def lathe(profile: Sequence[Span]) -> np.ndarray:
    """The surface that (radius, height) pairs sweep about z."""
    return loft([ellipse(radius, radius, height) for radius, height in profile], caps=False)


def around(half: float) -> Span:
    return -half, half


def with_mirror(solid: np.ndarray) -> np.ndarray:
    """The solid and its reflection in x."""
    return np.concatenate([solid, solid * [-1, 1, 1]])


def legs(x: float, y: float, height: float, thickness: float) -> np.ndarray:
    """Four legs inside the corners (±x, ±y)."""
    pair = with_mirror(box((x - thickness, x), (y - thickness, y), (0, height)))
    return np.concatenate([pair, pair * [1, -1, 1]])
