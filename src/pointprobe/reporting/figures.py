"""The page's pictures, as PNG bytes. No global matplotlib state is touched."""

import io

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from ..data import Dataset
from .tables import tested_on

_ATTACK, _NOISE = "#c8452c", "#8794a3"
_MOVED = LinearSegmentedColormap.from_list("moved", [_NOISE, "#e8a13a", _ATTACK, "#5b1408"])
_EXAMPLES, _DRAWN_POINTS = 6, 4096
_AZIMUTH, _ELEVATION = np.radians(35), np.radians(22)


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()


def success_chart(summary: pd.DataFrame) -> bytes:
    """Each row's success and its noise control, with their intervals."""
    figure = Figure(figsize=(9, 1.1 + 0.45 * len(summary)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(summary))
    for name, label, colour, shift in (
        ("success", "attack", _ATTACK, -0.19),
        ("noise_success", "noise of the same size", _NOISE, 0.19),
    ):
        value, low, high = (
            100 * summary[name + end].to_numpy(float) for end in ("", "_low", "_high")
        )
        style = {"elinewidth": 0.8, "ecolor": "#333"}
        axes.barh(
            places + shift,
            value,
            0.36,
            xerr=[value - low, high - value],
            color=colour,
            label=label,
            error_kw=style,
        )
    rows = summary.to_dict("records")
    labels = [f"{row['attack'][:50]}, {row['budget']}\non {tested_on(row)[-60:]}" for row in rows]
    axes.set_yticks(places, labels, parse_math=False, fontsize=9)
    axes.set(xlim=(0, 100), ylim=(len(summary) - 0.5, -0.5), xlabel="Success, % of all clouds")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return _png(figure)


def _seen_from_above(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y, z = points.T
    across = x * np.cos(_AZIMUTH) + y * np.sin(_AZIMUTH)
    depth = y * np.cos(_AZIMUTH) - x * np.sin(_AZIMUTH)
    return across, z * np.cos(_ELEVATION) + depth * np.sin(_ELEVATION)


def examples(attacked: Dataset, rows: pd.DataFrame) -> bytes:
    """Clean clouds above their adversarial versions: the first of each class, unselected."""
    assert attacked.clean is not None
    rows = rows.reset_index(drop=True).drop_duplicates("label").head(_EXAMPLES)
    figure = Figure(figsize=(1.2 + 1.65 * len(rows), 3.9), layout="constrained")
    grid = figure.subplots(2, len(rows), squeeze=False)
    scale = Normalize(0, max(np.nan_to_num(rows["point_l2"].max()), 1e-3))
    for column, (index, row) in zip(grid.T, rows.iterrows(), strict=True):
        before, after = (
            clouds[index].numpy(force=True) for clouds in (attacked.clean, attacked.points)
        )
        for axes, points, title in zip(
            column, (before, after), (row["clean_prediction"], row["prediction"]), strict=True
        ):
            moved = (
                np.linalg.norm(points - before, axis=1)
                if points.shape == before.shape
                else np.zeros(len(points))
            )
            order = np.arange(len(points))[:: -(-len(points) // _DRAWN_POINTS)]
            order = order[moved[order].argsort()]
            dots = axes.scatter(
                *_seen_from_above(points[order]),
                c=moved[order],
                s=2.5,
                cmap=_MOVED,
                norm=scale,
                linewidths=0,
            )
            colour = "#222" if title == row["label"] else _ATTACK
            axes.set_title(title[:24], fontsize=10, color=colour, parse_math=False)
            axes.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect="equal")
            axes.axis("off")
    figure.colorbar(dots, ax=grid, shrink=0.6, label="Displacement")
    return _png(figure)
