"""Charts of rates. No global matplotlib state is touched, and users' text is never parsed."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from ..corruptions.registry import SEVERITIES
from ..pipeline.manifest import NONE
from .analysis import epsilon_of, is_transfer, norm_of, undefended
from .tables import tested_on

ATTACK, NOISE, INK = "#c8452c", "#8794a3", "#1d232b"
_COLOURS = ["#c8452c", "#2a6fb0", "#3a9160", "#d9962b", "#8a5bb5", "#2aa5b0", "#a8683c", "#d060a0"]


def _panels(rows: int, columns: int, size: tuple[float, float] = (3.0, 2.5)) -> tuple[Figure, Any]:
    width, height = max(0.6 + size[0] * columns, 6.5), 0.7 + size[1] * rows
    figure = Figure(figsize=(width, height), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    return figure, grid


def _colours(names: Iterable[str]) -> dict[str, str]:
    return {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(dict.fromkeys(names))}


def _finished(figure: Figure, colours: dict[str, str] | None = None, *marks: Line2D) -> Figure:
    handles = [Line2D([], [], color=c, label=name[:48]) for name, c in (colours or {}).items()]
    if handles := [*handles, *marks]:
        longest = max(len(str(handle.get_label())) for handle in handles)
        columns = max(int(figure.get_figwidth() * 13 / (longest + 8)), 1)
        figure.legend(
            handles=handles, loc="outside upper center", ncols=columns, frameon=False, fontsize=9
        )
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    return figure


def _label(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(title[:48], fontsize=9.5)
    axes.set_xlabel(x, fontsize=9)
    axes.set_ylabel(y, fontsize=9)
    axes.set_ylim(-3, 103)


def _curve(rows: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Percentages by the size of the budget, averaged over seeds."""
    return 100 * rows.groupby(epsilon_of(rows["budget"]))[list(columns)].mean().astype(float)


def success_bars(summary: pd.DataFrame) -> Figure:
    """Each row's success and its noise control, with their intervals."""
    figure, ((axes,),) = _panels(1, 1, (8.4, 0.4 + 0.45 * len(summary)))
    places = np.arange(len(summary))
    for name, colour, shift in (("success", ATTACK, -0.19), ("noise_success", NOISE, 0.19)):
        value, low, high = (
            100 * summary[name + end].to_numpy(float) for end in ("", "_low", "_high")
        )
        style = {"elinewidth": 0.8, "ecolor": "#333"}
        errors = [value - low, high - value]
        axes.barh(places + shift, value, 0.36, xerr=errors, color=colour, error_kw=style)
    rows = summary.to_dict("records")
    labels = [f"{row['attack'][:50]}, {row['budget']}\non {tested_on(row)[-60:]}" for row in rows]
    axes.set_yticks(places, labels, fontsize=9)
    axes.set(xlim=(0, 100), ylim=(len(summary) - 0.5, -0.5), xlabel="Success, % of all clouds")
    return _finished(figure, {"attack": ATTACK, "noise of the same size": NOISE})


def accuracy_by_budget(worst: pd.DataFrame, summary: pd.DataFrame, name: str) -> Figure:
    """The union of the attacks, called ``name``, by defence; thin lines are single attacks."""
    norms, victims = norm_of(worst["budget"]).unique(), worst["victim"].unique()
    own = undefended(summary[~is_transfer(summary)])
    own = own[own["budget"] != NONE] if own["attack"].nunique() > 1 else own[:0]
    defenses = {d: name if d == NONE else f"{name}, behind {d}" for d in worst["defense"].unique()}
    colours = {name: INK} | _colours([*own["attack"], *list(defenses.values())[1:]])
    figure, grid = _panels(len(norms), len(victims))
    for norm, row in zip(norms, grid, strict=True):
        for victim, axes in zip(victims, row, strict=True):

            def chosen(rows: pd.DataFrame, norm: str = norm, victim: str = victim) -> pd.DataFrame:
                return rows[
                    (rows["victim"] == victim)
                    & (norm_of(rows["budget"]) == norm if len(rows) else False)
                ]

            for attack, rows in chosen(own).groupby("attack", sort=False):
                curve = _curve(rows, ["robust_accuracy", "clean_accuracy"])
                heights = [curve["clean_accuracy"].iloc[0], *curve["robust_accuracy"]]
                axes.plot([0, *curve.index], heights, ".-", lw=0.9, color=colours[attack])
            for defense, rows in chosen(worst).groupby("defense", sort=False):
                value, low, high = (
                    np.append(
                        *_curve(rows, [f"clean_accuracy{end}", f"robust_accuracy{end}"]).pipe(
                            lambda curve: (curve.iloc[0, 0], curve.iloc[:, 1])
                        )
                    )
                    for end in ("", "_low", "_high")
                )
                sizes = [0, *sorted(epsilon_of(rows["budget"]).unique())]
                errors = np.clip([value - low, high - value], 0, None)
                colour = colours[defenses[defense]]
                axes.errorbar(
                    sizes, value, errors, fmt="o-", ms=3.5, lw=1.6, elinewidth=0.8, color=colour
                )
            _label(axes, victim, f"Budget ({norm})", "Accuracy, %")
    return _finished(figure, colours)


def success_by_distortion(summary: pd.DataFrame) -> Figure:
    """Success against the mean L2 distance used, each point above its noise control."""
    rows = undefended(summary).dropna(subset="mean_l2")
    kinds = list(rows.groupby(is_transfer(rows)))
    figure, (panels,) = _panels(1, len(kinds), (4.4, 3.2))
    colours = _colours(rows["attack"])
    for axes, (transfers, group) in zip(panels, kinds, strict=True):
        columns = ["mean_l2", "success", "noise_success"]
        means = group.groupby(["attack", "victim", "budget"])[columns].mean().astype(float)
        for attack, own in means.groupby("attack"):
            x, y, noise = own["mean_l2"], 100 * own["success"], 100 * own["noise_success"]
            axes.vlines(x, noise, y, color=colours[attack], lw=0.5, alpha=0.35)
            axes.scatter(x, noise, s=16, facecolors="white", edgecolors=colours[attack], lw=0.7)
            axes.scatter(x, y, s=20, color=colours[attack], zorder=3)
        title = "On the other models (mean)" if transfers else "On the victim"
        _label(axes, title, "Mean L2 distance used", "Success, %")
        axes.set_xlim(left=0)
    hollow = Line2D([], [], ls="", marker="o", mfc="white", color=NOISE, label="noise control")
    return _finished(figure, colours, hollow)


def success_by_budget(rows: pd.DataFrame, norm: str) -> Figure:
    """A panel for each victim and each model that classified its clouds."""
    victims, models = rows["victim"].unique(), rows["evaluated_on"].unique()
    figure, grid = _panels(len(victims), len(models), (2.6, 2.0))
    colours = _colours(rows["attack"])
    for victim, row in zip(victims, grid, strict=True):
        for model, axes in zip(models, row, strict=True):
            own = rows[(rows["victim"] == victim) & (rows["evaluated_on"] == model)]
            for attack, group in own.groupby("attack", sort=False):
                curve = _curve(group, ["success", "noise_success"])
                axes.plot(curve["success"], ".-", color=colours[attack])
                axes.plot(curve["noise_success"], ":", lw=1, color=colours[attack])
            title = victim if victim == model else f"{victim} → {model}"
            _label(axes, title, f"Budget ({norm})", "Success, %")
    return _finished(figure, colours, Line2D([], [], ls=":", color=NOISE, label="noise control"))


def matrices(found: dict[tuple[str, str], pd.DataFrame]) -> Figure:
    columns = min(len(found), 3)
    height, width = np.max([matrix.shape for matrix in found.values()], axis=0)
    size = (1.5 + 0.5 * width, 1.1 + 0.42 * height)
    figure, grid = _panels(-(-len(found) // columns), columns, size)
    for axes in grid.flat[len(found) :]:
        axes.axis("off")
    for axes, ((norm, attack), matrix) in zip(grid.flat, found.items(), strict=False):
        values = 100 * matrix.to_numpy(float)
        axes.imshow(values, cmap="OrRd", vmin=0, vmax=100)
        for (row, column), value in np.ndenumerate(values):
            if not np.isnan(value):
                colour = "white" if value > 60 else INK
                axes.text(
                    column, row, f"{value:.0f}", ha="center", va="center", color=colour, size=9
                )
        axes.set_xticks(range(matrix.shape[1]), [n[:20] for n in matrix], rotation=30, ha="right")
        axes.set_yticks(range(len(matrix)), [name[:20] for name in matrix.index])
        axes.set_title(f"{attack[:36]}, {norm}", fontsize=9.5)
        axes.spines[:].set_visible(False)
    return _finished(figure)


def defence_bars(table: pd.DataFrame) -> Figure:
    """A panel for each victim and budget: filled bars are oblivious, and dashes adaptive."""
    groups = list(table.groupby(["victim", "budget"], sort=False))
    defenses, columns = list(table["defense"].unique()), min(len(groups), 2)
    size = (max(0.85 * len(defenses), 4.0), 2.8)
    figure, grid = _panels(-(-len(groups) // columns), columns, size)
    colours = _colours(table["attack"])
    width = 0.8 / len(colours)
    for axes in grid.flat[len(groups) :]:
        axes.axis("off")
    for axes, ((victim, budget), rows) in zip(grid.flat, groups, strict=False):
        for place, (attack, colour) in enumerate(colours.items()):
            own = rows[rows["attack"] == attack]
            x = own["defense"].map(defenses.index) + (place + 0.5) * width - 0.4
            axes.bar(x, 100 * own["oblivious"].astype(float), 0.9 * width, color=colour)
            axes.hlines(
                100 * own["adaptive"].astype(float), x - width / 2, x + width / 2, INK, lw=2
            )
        axes.set_xticks(range(len(defenses)), [d[:22] for d in defenses], rotation=25, ha="right")
        _label(axes, f"{victim}, {budget}", "", "Success, %")
    adaptive = Line2D([], [], lw=2, color=INK, label="adaptive")
    return _finished(figure, colours, *([adaptive] if table["adaptive"].notna().any() else []))


def accuracy_by_severity(sets: pd.DataFrame) -> Figure:
    """A panel for each corruption, and a line for each model with its 95% intervals."""
    groups, colours = list(sets.groupby("corruption", sort=False)), _colours(sets["model"])
    columns = min(len(groups), 4)
    figure, grid = _panels(-(-len(groups) // columns), columns, (2.4, 1.9))
    for axes in grid.flat[len(groups) :]:
        axes.axis("off")
    for axes, (corruption, models) in zip(grid.flat, groups, strict=False):
        for model, rows in models.sort_values("severity").groupby("model"):
            severities, colour = rows["severity"], colours[model]
            low, high = 100 * rows["accuracy_low"], 100 * rows["accuracy_high"]
            axes.vlines(severities, low, high, colour, lw=0.8, alpha=0.5)
            axes.plot(severities, 100 * rows["accuracy"], ".-", color=colour)
            axes.axhline(100 * rows["clean_accuracy"].iloc[0], ls=":", lw=1, color=colour)
        axes.set(xticks=SEVERITIES, xlim=(0.7, 5.3))
        _label(axes, corruption, "Severity", "Accuracy, %" if axes in grid[:, 0] else "")
    return _finished(figure, colours, Line2D([], [], ls=":", color=NOISE, label="clean"))


def setting_lines(setting: str, rows: pd.DataFrame) -> Figure:
    """Success on the victim and on the other models, averaged over each norm's budgets."""
    norms, kinds = norm_of(rows["budget"]).unique(), sorted(is_transfer(rows).unique())
    figure, grid = _panels(len(norms), len(kinds), (4.0, 2.7))
    colours = _colours(rows["victim"])
    for norm, row in zip(norms, grid, strict=True):
        for transfers, axes in zip(kinds, row, strict=True):
            own = rows[(norm_of(rows["budget"]) == norm) & (is_transfer(rows) == transfers)]
            for victim, group in own.groupby("victim", sort=False):
                axes.plot(
                    100 * group.groupby("value")["success"].mean(), ".-", color=colours[victim]
                )
            title = f"On the {'other models' if transfers else 'victim'}, {norm}"
            _label(axes, title, setting, "Success, %")
    return _finished(figure, colours)
