"""Parametric meshes for the ten classes that the AdvPC paper attacks.

Each stands with z up and its back towards +y. ``u(low, high)`` draws a dimension.
"""

from collections.abc import Callable

import numpy as np

from .solids import around, box, ellipse, lathe, legs, loft, rectangle, with_mirror

Draw = Callable[[float, float], float]
Parts = list[np.ndarray]


def airplane(u: Draw) -> Parts:
    body, span, sweep, chord = u(0.07, 0.11), u(0.8, 1.05), u(0.15, 0.45), u(0.32, 0.45)
    outline = [(0, -1), (0.6, -0.9), (1, -0.7), (1, 0.45), (0.6, 0.8), (0.15, 1)]
    fuselage = lathe([(body * radius, along) for radius, along in outline])[..., [0, 2, 1]]
    engine = lathe([(0, -0.3), (0.045, -0.3), (0.04, -0.08), (0, -0.05)])[..., [0, 2, 1]]

    def fin(front: float, depth: float, length: float, back: float) -> np.ndarray:
        root = rectangle(around(0.012), (front, front + depth), 0)
        return loft(
            [root, rectangle(around(0.004), (front + back, front + back + depth / 3), length)]
        )

    return [
        fuselage,
        with_mirror(fin(-0.25, chord, span, sweep)[..., ::-1]),
        with_mirror(fin(0.72, 0.2, span * 0.35, 0.18)[..., ::-1]),
        fin(0.65, 0.28, u(0.3, 0.42), 0.26),
        with_mirror(engine + np.array([u(0.28, 0.4), 0, -0.06])),
    ]


def bed(u: Draw) -> Parts:
    x, base, top = u(0.65, 0.9), u(0.08, 0.2), u(0.42, 0.55)
    return [
        box(around(x), around(1), (base, top)),
        box(around(x + 0.03), (1, 1.07), (0, u(0.95, 1.25))),
        box(around(x + 0.03), (-1.06, -1), (0, top + u(-0.1, 0.15))),
        with_mirror(box((0.08, x - 0.1), (0.6, 0.95), (top, top + u(0.08, 0.15)))),
    ]


def bookshelf(u: Draw) -> Parts:
    x, y, board = u(0.4, 0.7), u(0.13, 0.2), u(0.02, 0.04)
    shelves = np.linspace(0, 2 - board, int(u(5, 8)))
    return [
        with_mirror(box((x, x + board), around(y), (0, 2))),
        box(around(x), (y - 0.01, y), (0, 2)),
        *(box(around(x), around(y), (z, z + board)) for z in shelves),
    ]


def bottle(u: Draw) -> Parts:
    body, neck, shoulder = u(0.23, 0.32), u(0.08, 0.11), u(1.05, 1.35)
    taper = [(body * 0.85, shoulder + 0.12), (neck * 1.3, shoulder + u(0.25, 0.4))]
    return [
        lathe([(0, 0), (body, 0), (body, shoulder), *taper, (neck, 1.88), (neck * 1.1, 2), (0, 2)])
    ]


def chair(u: Draw) -> Parts:
    x, y, seat, wood = u(0.4, 0.5), u(0.4, 0.5), u(0.8, 1), u(0.06, 0.1)
    top, lean, gap = u(1.75, 2.05), u(0.03, 0.2), u(0, 0.4)
    rail = y + lean * gap / (top - seat)
    return [
        legs(x, y, seat, wood),
        box(around(x), around(y), (seat, seat + u(0.05, 0.14))),
        with_mirror(box((x - wood, x), (y - wood, y), (seat, top), lean)),
        box(around(x - wood), (rail - wood / 2, rail), (seat + gap, top), y + lean - rail),
    ]


def monitor(u: Draw) -> Parts:
    bottom, depth = u(0.22, 0.42), u(0.05, 0.12)
    foot = u(0.35, 0.5), u(0.22, 0.32)
    return [
        box(around(1), (-depth, 0), (bottom, bottom + u(1.15, 1.5)), u(0, 0.1)),
        box(around(u(0.08, 0.16)), (0, 0.08), (0, bottom + 0.4)),
        loft([ellipse(*foot, 0), ellipse(*foot, 0.04)]),
    ]


def sofa(u: Draw) -> Parts:
    y, seat, arm, back = u(0.36, 0.46), u(0.33, 0.42), u(0.13, 0.22), u(0.16, 0.24)
    return [
        box(around(1 - arm), (-y, y - back), (0.06, seat)),
        box(around(1 - arm), (y - back, y), (0.06, u(0.72, 0.86)), u(0, 0.08)),
        with_mirror(box((1 - arm, 1), around(y), (0.06, seat + u(0.14, 0.25)))),
        legs(0.97, y - 0.03, 0.06, 0.06),
    ]


def table(u: Draw) -> Parts:
    y, height, inset = u(0.5, 0.8), u(0.75, 1.05), u(0.03, 0.15)
    return [
        box(around(1), around(y), (height, height + u(0.03, 0.08))),
        legs(1 - inset, y - inset, height, u(0.06, 0.12)),
    ]


def toilet(u: Draw) -> Parts:
    x, y, rim = u(0.42, 0.5), u(0.55, 0.65), u(0.95, 1.1)
    levels = [(0.65, 0, 0.15), (0.55, 0.35, 0.15), (0.85, 0.7, 0.05), (1, 0.9, 0), (1, 1, 0)]
    hollow = [(0.75, 1, 0), (0.6, 0.7, 0), (0.2, 0.5, 0.05)]
    front, top = y - 0.02, rim + u(0.75, 0.95)
    return [
        loft([ellipse(x * size, y * size, rim * z, back) for size, z, back in levels + hollow]),
        box(around(x * 0.5), (0.3, front + 0.3), (0, rim)),
        box(around(x * u(1, 1.2)), (front, front + u(0.38, 0.48)), (rim, top)),
    ]


def vase(u: Draw) -> Parts:
    foot, belly, neck = u(0.22, 0.35), u(0.55, 0.75), u(0.2, 0.33)
    knots = [0, u(0.7, 1.1), u(1.6, 1.75), 2], [foot, belly, neck, neck + u(0.1, 0.2)]
    heights = np.linspace(0, 2, 24)
    radii = np.convolve(np.pad(np.interp(heights, *knots), 2, "edge"), np.full(5, 0.2), "valid")
    return [lathe([(0, 0), *zip(radii, heights, strict=True)])]


OBJECTS = {
    make.__name__: make
    for make in (airplane, bed, bookshelf, bottle, chair, monitor, sofa, table, toilet, vase)
}
