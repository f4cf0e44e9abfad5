"""An audit's curves."""

import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ..attacks.core.budgets import parse_budget
from ..pipeline.curves import curves
from ..pipeline.manifest import AuditRecord
from .charts import BLUE
from .panels import Chart

# By threat: the title, and how the axis reads and is scaled where the data has no unit.
_AXES = {
    "linf": ("Moves along each axis (L∞)", "% of the radius", 100),
    "l2": ("Moves in total (L2)", "Multiples of the radius", 1),
    "dropped": ("Dropped points", "Points", 1),
    "added": ("Added points", "Points", 1),
}


def accuracy_by_size(smallest: pd.DataFrame, audit: AuditRecord) -> Chart:
    threats = [name for name in _AXES if (smallest["threat"] == name).any()]
    chart = Chart(len(threats), 4, (2.8, 2.6))
    for axes, threat in zip(chart.panels, threats, strict=True):
        rows, (title, label, scale) = smallest[smallest["threat"] == threat], _AXES[threat]
        column, limit = "smallest", parse_budget(audit.threats[threat].budget).epsilon
        if rows["length"].notna().any():
            column, label, scale = "length", f"Length in {audit.unit}", 1
        table = curves(rows, column)
        sizes = table["budget"].iloc[1:]
        left = 0.7 * (sizes.min() if len(sizes) else limit / 100)
        right = limit if column == "smallest" or not len(sizes) else 1.5 * sizes.max()
        x = scale * np.array([left, *sizes, right])
        value, low, high = (
            100 * np.append(table[name], table[name].iloc[-1])
            for name in ("accuracy", "accuracy_low", "accuracy_high")
        )
        axes.step(x, value, where="post", color=BLUE, lw=1.4)
        axes.fill_between(x, low, high, step="post", color=BLUE, alpha=0.15, lw=0)
        axes.set(xscale="log", xlim=(scale * left, scale * right), ylim=(-4, 104))
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if right / left > 30 else (1, 2, 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_title(title, fontsize=9.5)
        axes.set_xlabel(label, fontsize=9)
        axes.set_ylabel("Accuracy, %", fontsize=9)
    return chart.finished()
