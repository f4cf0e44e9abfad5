"""Still pictures of clouds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from ..data import Dataset
from ..data.drawing import DRAWN_POINTS, seen_from_above, thinned
from ..pipeline.manifest import SetKey
from ..pipeline.point_verdicts import Predicted
from ..pipeline.results import Results, rows_of
from .charts import ATTACK, NOISE

_MOVED = LinearSegmentedColormap.from_list("moved", [NOISE, "#e8a13a", ATTACK, "#5b1408"])
_EXAMPLES = 6
_CLASS_COLOURS = (
    "#2a6fb0", "#e8a13a", "#3a9160", "#8a5bb5", "#2aa5b0", "#a8683c", "#e377c2", "#9db82e",
    "#1b3a6b", "#d62f4b", "#7fb8ec", "#f2d43f", "#7ed6a2", "#c5a6e8", "#0e5c5c", "#5e3a1e",
    "#f5a89a", "#5c6b12", "#8f1d6b", "#55606c",
)  # fmt: skip


def own_rows(results: Results, key: SetKey) -> pd.DataFrame:
    """The rows of one set, on the model that it was made for."""
    entry = results.sets.entries[key]
    return rows_of(results.clouds, entry, entry.opponent).reset_index(drop=True)


def examples(attacked: Dataset, rows: pd.DataFrame) -> Figure:
    """Clean clouds above their adversarial versions: the first of each class, unselected."""
    assert attacked.clean is not None
    rows = rows.drop_duplicates("label").head(_EXAMPLES)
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
                if points.shape == before.shape and pd.notna(row["point_l2"])
                else np.zeros(len(points))
            )
            order = thinned(np.arange(len(points)), DRAWN_POINTS)
            order = order[moved[order].argsort()]
            dots = axes.scatter(
                *seen_from_above(points[order])[:2],
                c=moved[order],
                s=2.5,
                cmap=_MOVED,
                norm=scale,
                linewidths=0,
                rasterized=True,
            )
            colour = "#222" if title == row["label"] else ATTACK
            axes.set_title(title[:24], fontsize=10, color=colour, parse_math=False)
            axes.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect="equal")
            axes.axis("off")
    figure.colorbar(dots, ax=grid, shrink=0.6, label="Displacement")
    return figure


def segmented(attacked: Dataset, rows: pd.DataFrame, predictions: Sequence[Predicted]) -> Figure:
    """The labels, above the predictions for the clean and the attacked cloud. None is selected."""
    assert attacked.clean is not None and attacked.point_labels is not None
    rows = (rows.drop_duplicates("label") if rows["label"].notna().all() else rows).head(_EXAMPLES)
    figure = Figure(figsize=(0.4 + 1.8 * len(rows), 5.8), layout="constrained")
    grid = figure.subplots(3, len(rows), squeeze=False)
    for column, (index, row) in zip(grid.T, rows.iterrows(), strict=True):
        clean, labels = attacked.clean[index], attacked.point_labels[index].numpy()
        versions = {
            str(row["id"] if pd.isna(row["label"]) else row["label"])[:24]: (clean, labels),
            f"clean: IoU {row['clean_iou']:.0%}": (clean, predictions[index].clean),
            f"attacked: IoU {row['iou']:.0%}": (
                attacked.points[index],
                predictions[index].attacked,
            ),
        }
        for axes, (title, (cloud, classes)) in zip(column, versions.items(), strict=True):
            x, y, depth = seen_from_above(thinned(cloud.numpy(force=True), DRAWN_POINTS))
            order, colours = (-depth).argsort(), class_colours(thinned(classes, DRAWN_POINTS))
            axes.scatter(x[order], y[order], c=colours[order], s=4, linewidths=0, rasterized=True)
            axes.set_title(title, fontsize=10, parse_math=False)
            axes.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), aspect="equal")
            axes.axis("off")
    return figure


def class_colours(classes: np.ndarray) -> np.ndarray:
    """Grey for a point that has no class."""
    return np.where(classes < 0, "#c3c9d1", np.array(_CLASS_COLOURS)[classes % len(_CLASS_COLOURS)])
