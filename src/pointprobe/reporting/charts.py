"""Charts of rates. No global matplotlib state is touched."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..corruptions.registry import SEVERITIES
from ..pipeline.manifest import NONE
from ..pipeline.mious import metric_of
from .analysis import epsilon_of, is_transfer, norm_of, undefended
from .panels import Chart, Style, set_apart, shortened, styles_of
from .tables import tested_on

ATTACK, NOISE, INK, BLUE = "#c8452c", "#8794a3", "#1d232b", "#2a6fb0"
_DOTTED = {"ls": ":", "lw": 1, "color": NOISE}
_BARS_A_PANEL, _MOST_TICKS = 6, 12
_ENDS = ("", "_low", "_high")


def _label(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title("\n".join(shortened(line, 36) for line in title.split("\n")), fontsize=9.5)
    axes.set_xlabel(x, fontsize=9)
    axes.set_ylabel(y, fontsize=9)


def _label_rates(axes: Axes, title: str, x: str, y: str) -> None:
    _label(axes, title, x, y)
    axes.set_ylim(-4, 104)


class _Lines:
    """A panel with a tick for each value tried, evenly spaced, at which series stand abreast."""

    def __init__(self, axes: Axes, values: Iterable[float], styles: dict[str, Style]) -> None:
        self.axes, self.values, self.styles = axes, sorted(set(values)), styles
        every = -(-len(self.values) // _MOST_TICKS)
        labels = [f"{value:g}" for value in self.values[::every]]
        is_crowded = len(labels) * max(map(len, labels)) > 22
        axes.set_xticks(range(0, len(self.values), every), labels, rotation=60 * is_crowded)
        axes.set_xlim(-0.4, len(self.values) - 0.6)

    def plot(self, name: str, series: pd.Series, *ends: pd.Series, **changes: Any) -> None:
        """``series`` is indexed by value. Upright lines join any ``ends`` of its intervals."""
        style = self.styles[name] | changes
        shift = set_apart(name, self.styles, len(self.values))
        places = np.searchsorted(self.values, series.index) + shift
        self.axes.plot(places, series.to_numpy(float), **style)
        if ends:
            low, high = ends
            self.axes.vlines(places, low, high, style["color"], lw=0.8, alpha=0.6)


def _axis_of(table: pd.DataFrame) -> str:
    return "mIoU, %" if metric_of(table) == "miou" else "Accuracy, %"


def _swatch(colour: str) -> Style:
    return {"color": colour, "lw": 6, "solid_capstyle": "butt"}


def _curve(rows: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Percentages by the size of the budget, averaged over seeds."""
    return 100 * rows.groupby(epsilon_of(rows["budget"]))[list(columns)].mean().astype(float)


def _from_clean(rows: pd.DataFrame, end: str = "") -> pd.Series:
    """The accuracy by budget, or an end of its interval, from the clean accuracy at zero."""
    columns = [f"{start}_{metric_of(rows)}{end}" for start in ("clean", "robust")]
    clean, attacked = _curve(rows, columns).T.to_numpy()
    return pd.Series([clean[0], *attacked], [0, *sorted(epsilon_of(rows["budget"]).unique())])


def paired_bars(
    table: pd.DataFrame, labels: Sequence[str], bars: dict[str, tuple[str, str]], axis: str
) -> Chart:
    """Two bars under each row's label of two lines. ``bars`` has each column's name and colour."""
    count = -(-len(table) // _BARS_A_PANEL)
    most = -(-len(table) // count)
    chart = Chart(count, 3, (3.5, 0.45 + 0.68 * most))
    for start, axes in zip(range(0, len(table), most), chart.panels, strict=True):
        rows = table.iloc[start : start + most]
        for (column, (_, colour)), shift in zip(bars.items(), (0.11, 0.31), strict=True):
            places = np.arange(len(rows)) + shift
            axes.barh(places, 100, 0.18, color="#eef1f4")  # So that 0% does not look missing.
            axes.barh(places, 100 * rows[column].to_numpy(float), 0.18, color=colour)
            if f"{column}_low" in rows:
                low, high = (100 * rows[column + end].to_numpy(float) for end in ("_low", "_high"))
                axes.hlines(places, low, high, INK, lw=0.8)
        for place, label in enumerate(labels[start : start + most]):
            text = "\n".join(shortened(line, 46) for line in label.split("\n")[:2])
            axes.text(1, place - 0.01, text, va="bottom", fontsize=8.5)
        axes.set(xlim=(0, 100), ylim=(most - 0.5, -0.5), yticks=[])
        _label(axes, "", axis, "")
    return chart.finished({name: _swatch(colour) for name, colour in bars.values()})


def success_bars(summary: pd.DataFrame) -> Chart:
    """Each row's success and its noise control, with their intervals."""
    labels = []
    for row in summary.to_dict("records"):
        source = "" if row["victim"] == row["evaluated_on"] else f"{row['victim']} → "
        seed = f", seed {row['seed']}" if summary["seed"].nunique() > 1 else ""
        labels.append(f"{row['attack']}, {row['budget']}{seed}\n{source}{tested_on(row)}")
    if "miou" in summary:
        name, axis = ("left", "Left of the class, %") if "left" in summary else ("miou", "mIoU, %")
        bars = {name: ("attack", ATTACK), f"noise_{name}": ("noise of the same size", NOISE)}
        return paired_bars(summary, labels, bars, axis)
    bars = {"success": ("attack", ATTACK), "noise_success": ("noise of the same size", NOISE)}
    return paired_bars(summary, labels, bars, "Success, % of all clouds")


def accuracy_by_budget(worst: pd.DataFrame, summary: pd.DataFrame, name: str) -> Chart:
    """The union of the attacks, called ``name``, by defence; thin lines are single attacks."""
    own = undefended(summary[~is_transfer(summary)])
    own = own[own["budget"] != NONE] if own["attack"].nunique() > 1 else own[:0]
    defenses = {d: name if d == NONE else f"behind {d}" for d in worst["defense"].unique()}
    styles = {name: {"color": INK, "marker": "o", "ms": 4}}
    styles |= styles_of([*(d for d in defenses.values() if d != name), *own["attack"]])
    for label, style in styles.items():
        style["lw"] = 1.8 if label in defenses.values() else 0.9
    if "noise_miou" in summary:
        styles["noise control"] = _DOTTED | {"marker": "."}
    panels = list(worst.groupby([norm_of(worst["budget"]), "victim"], sort=False))
    chart = Chart(len(panels), max(worst["victim"].nunique(), 3))
    for axes, ((norm, victim), unions) in zip(chart.panels, panels, strict=True):
        lines = _Lines(axes, [0, *epsilon_of(unions["budget"])], styles)
        for defense, rows in unions.groupby("defense", sort=False):
            lines.plot(defenses[defense], *(_from_clean(rows, end) for end in _ENDS))
        alone = own[(own["victim"] == victim) & own["budget"].isin(unions["budget"])]
        for attack, rows in alone.groupby("attack", sort=False):
            lines.plot(attack, _from_clean(rows))
        if "noise_miou" in summary:
            rows = undefended(summary[summary["evaluated_on"] == victim])
            rows = rows[rows["budget"].isin(unions["budget"])]
            lines.plot("noise control", _from_clean(rows.assign(robust_miou=rows["noise_miou"])))
        _label_rates(axes, victim, f"Budget ({norm})", _axis_of(worst))
    return chart.finished(styles)


def success_by_distortion(summary: pd.DataFrame) -> Chart:
    """Success against the mean L2 distance used, each point above its noise control."""
    rows = undefended(summary).dropna(subset="mean_l2")
    panels = list(rows.groupby([is_transfer(rows), "victim"], sort=False))
    panels.sort(key=lambda panel: panel[0][0])
    chart = Chart(len(panels), max(rows["victim"].nunique(), 2))
    styles = styles_of(rows["attack"])
    # Both axes are measurements, so nothing may be moved aside: each marker shows behind the next.
    for style, size in zip(styles.values(), np.linspace(8, 3.5, len(styles)), strict=True):
        style |= {"ls": "", "ms": size if len(styles) > 1 else 5}
    for axes, ((transfers, victim), group) in zip(chart.panels, panels, strict=True):
        columns = ["mean_l2", "success", "noise_success"]
        means = group.groupby(["attack", "budget"], sort=False)[columns].mean().astype(float)
        for attack, own in means.groupby("attack", sort=False):
            x, y, noise = own["mean_l2"], 100 * own["success"], 100 * own["noise_success"]
            style = styles[attack]
            axes.vlines(x, noise, y, style["color"], lw=0.8, alpha=0.6, zorder=1)
            ring: Style = style | {"mfc": "none", "mew": 0.7, "ms": style["ms"] + 2}
            axes.plot(x, noise, **ring)
            axes.plot(x, y, **style)
        axes.update_datalim([(0, 0)])
        axes.locator_params(axis="x", nbins=5)
        title = f"{victim} → the others (mean)" if transfers else victim
        _label_rates(axes, title, "Mean L2 distance used", "Success, %")
    hollow = {"ls": "", "marker": "o", "mfc": "none", "color": NOISE}
    return chart.finished(styles | {"noise control": hollow})


def success_by_budget(rows: pd.DataFrame, norm: str) -> Chart:
    """A panel for each victim and each model that classified its clouds."""
    victims, models = rows["victim"].unique(), rows["evaluated_on"].unique()
    chart = Chart(len(victims) * len(models), len(models), (2.7, 2.2))
    styles = styles_of(rows["attack"])
    for axes, (victim, model) in zip(chart.panels, product(victims, models), strict=True):
        own = rows[(rows["victim"] == victim) & (rows["evaluated_on"] == model)]
        lines = _Lines(axes, epsilon_of(rows["budget"]), styles)
        for attack, group in own.groupby("attack", sort=False):
            curve = _curve(group, ["success", "noise_success"])
            lines.plot(attack, curve["success"])
            lines.plot(attack, curve["noise_success"], ls=":", lw=0.8, marker="")
        title = f"made on {victim}\nclassified by {'itself' if victim == model else model}"
        _label_rates(axes, title, f"Budget ({norm})", "Success, %")
    return chart.finished(styles | {"noise control": _DOTTED})


def matrices(found: dict[tuple[str, str], pd.DataFrame]) -> Chart:
    height, width = np.max([matrix.shape for matrix in found.values()], axis=0)
    chart = Chart(len(found), 3, (max(1.7 + 0.33 * width, 3.2), 1.45 + 0.36 * height))
    for axes, ((norm, attack), matrix) in zip(chart.panels, found.items(), strict=True):
        values = 100 * matrix.to_numpy(float)
        axes.imshow(values, cmap="OrRd", vmin=0, vmax=100, aspect="auto")
        for (row, column), value in np.ndenumerate(values):
            if not np.isnan(value):
                colour = "white" if value > 60 else INK
                axes.text(
                    column, row, f"{value:.0f}", ha="center", va="center", color=colour, size=9
                )
        columns, rows = ([shortened(n, 16) for n in names] for names in (matrix, matrix.index))
        axes.set_xticks(range(len(columns)), columns, rotation=30, ha="right")
        axes.set_yticks(range(len(rows)), rows)
        title = f"{shortened(attack, 24)}\n{norm}: success, %"
        _label(axes, title, "Classified by (target)", "Made on\n(source)")
        axes.spines[:].set_visible(False)
    return chart.finished()


def defence_bars(table: pd.DataFrame) -> Chart:
    """A panel for each victim and budget: bars are oblivious, and diamonds adaptive."""
    panels = list(table.groupby(["victim", "budget"], sort=False))
    defenses, styles = list(table["defense"].unique()), styles_of(table["attack"])
    height = 0.75 + len(defenses) * (0.14 + 0.13 * len(styles))
    chart, thickness = Chart(len(panels), 3, (3.15, height)), 0.8 / len(styles)
    adaptive: Style = {"ls": "", "marker": "D", "ms": 4.5, "mec": INK, "mfc": "white"}
    for axes, ((victim, budget), rows) in zip(chart.panels, panels, strict=True):
        for place, (attack, style) in enumerate(styles.items()):
            own = rows[rows["attack"] == attack]
            y = own["defense"].map(defenses.index).to_numpy(float) + (place + 0.5) * thickness - 0.4
            oblivious, knowing = (100 * own[n].to_numpy(float) for n in ("oblivious", "adaptive"))
            axes.barh(y, oblivious, 0.9 * thickness, color=style["color"])
            axes.hlines(y, oblivious, knowing, style["color"], lw=0.8)
            axes.plot(knowing, y, clip_on=False, **adaptive)
        axes.set_yticks(range(len(defenses)), [shortened(name, 16) for name in defenses])
        axes.set(xlim=(0, 102), ylim=(len(defenses) - 0.5, -0.5))
        _label(axes, f"{victim}, {budget}", "Success, %", "Defence")
    legend = {attack: _swatch(style["color"]) for attack, style in styles.items()}
    if table["adaptive"].notna().any():
        legend["the same, adaptive"] = adaptive
    return chart.finished(legend)


def accuracy_by_severity(sets: pd.DataFrame) -> Chart:
    """A panel for each corruption, and a line for each model with its 95% intervals."""
    panels, styles = list(sets.groupby("corruption", sort=False)), styles_of(sets["model"])
    chart = Chart(len(panels), 4, (2.6, 2.0))
    for axes, (corruption, models) in zip(chart.panels, panels, strict=True):
        lines = _Lines(axes, SEVERITIES, styles)
        for model, rows in models.set_index("severity").sort_index().groupby("model"):
            lines.plot(model, *(100 * rows[metric_of(sets) + end] for end in _ENDS))
            clean = 100 * rows[f"clean_{metric_of(sets)}"].iloc[0]
            axes.axhline(clean, ls=":", lw=0.8, color=styles[model]["color"])
        _label_rates(axes, corruption, "Severity", _axis_of(sets))
    return chart.finished(styles | {"clean": _DOTTED})


def setting_lines(setting: str, rows: pd.DataFrame) -> Chart:
    """Success on the victim and on the other models, averaged over each norm's budgets."""
    panels = list(rows.groupby([norm_of(rows["budget"]), is_transfer(rows)]))
    chart, styles = Chart(len(panels), 2), styles_of(rows["victim"])
    for axes, ((norm, transfers), own) in zip(chart.panels, panels, strict=True):
        lines = _Lines(axes, rows["value"].dropna(), styles)
        for victim, group in own.groupby("victim", sort=False):
            lines.plot(victim, 100 * group.groupby("value")["success"].mean())
        title = f"On the {'other models' if transfers else 'victim'}, {norm}"
        _label_rates(axes, title, setting, "Success, %")
    return chart.finished(styles)
