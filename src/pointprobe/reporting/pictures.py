"""Still pictures of clouds."""

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from ..data import Dataset
from ..data.drawing import DRAWN_POINTS, seen_from_above, thinned
from ..pipeline.manifest import SetKey
from ..pipeline.results import Results, rows_of
from .charts import ATTACK, NOISE

_MOVED = LinearSegmentedColormap.from_list("moved", [NOISE, "#e8a13a", ATTACK, "#5b1408"])
_EXAMPLES = 6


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
