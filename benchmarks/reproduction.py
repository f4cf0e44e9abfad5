"""From runs of `pointprobe reproduce` to the manual's tables and pictures of the AdvPC paper.

It takes `transfer`, `defenses`, `budgets`, `gamma`, `constraints` and `defenses-targeted`. The
victims of each may be spread over several runs.
"""

import argparse
import json
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from pointprobe.reporting.analysis import epsilon_of, is_transfer, norm_of
from pointprobe.studies.papers import STUDIES
from pointprobe.studies.study import read_study

NETWORKS = {
    "pointnet": "PointNet",
    "pointnet2-msg": "MSG",
    "pointnet2-ssg": "SSG",
    "dgcnn": "DGCNN",
}
ATTACKS = {"3d-adv": "3D-Adv", "knn": "KNN", "advpc": "AdvPC"}
COLOURS = {"3d-adv": "#1b7837", "knn": "#b8860b", "advpc": "#2166ac"}
DEFENSES = {
    "none": "None",
    "autoencoder": "Auto-\nencoder",
    "adv-training": "Adversarial\ntraining",
    "sor": "SOR",
    "dup-net": "DUP-Net",
    "srs": "SRS",
}
SOURCES = {"paper": "The paper", "ours": "Ours", "noise": "Our noise control"}
NORMS = {"linf": "L∞ budget", "l2": "L2 budget"}
KEYS = ["victim", "attack", "budget", "evaluated_on"]


def read(runs, study, file):
    title = read_study(STUDIES[study]).title
    own = [run for run in runs if json.loads((run / "run.json").read_text())["title"] == title]
    return pd.concat([pd.read_csv(run / file, dtype={"table": str}) for run in own])


def beside_paper(runs):
    studies = ["transfer", "defenses", "constraints", "defenses-targeted", "budgets"]
    rows = pd.concat(read(runs, study, "beside_paper.csv") for study in studies)
    keys = ["table", "victim", "attack", "budget", "defense", "evaluated_on", "metric"]
    means = dict.fromkeys(SOURCES, "mean") | {"clouds": "sum"}
    table = rows.groupby(keys, sort=False, dropna=False).agg(means).reset_index()
    order = pd.to_numeric(table["table"], errors="coerce").argsort(kind="stable").to_numpy()
    return table.iloc[order].rename(columns={"clouds": "verdicts"})


def sweep(runs, study):
    """Rates in %, on the victim and as the mean over the other three networks."""
    rows, keys = read(runs, study, "summary.csv"), KEYS[:3]
    rows[["success", "noise_success"]] *= 100
    own = rows[~is_transfer(rows)].set_index(keys)[["clouds", "mean_l2", "success"]]
    others = rows[is_transfer(rows)].groupby(keys)[["success", "noise_success"]].mean()
    return own.join(others.set_axis(["transfer", "noise_transfer"], axis=1)).reset_index()


def draw_matrices(table):
    table = table[(table["table"] == "3") & (table["budget"] == "linf=0.18")]
    figure = Figure(figsize=(10, 7.6), layout="constrained")
    grid = figure.subplots(len(SOURCES), len(ATTACKS), sharex=True, sharey=True)
    for line, (source, title) in zip(grid, SOURCES.items(), strict=True):
        for axes, (attack, name) in zip(line, ATTACKS.items(), strict=True):
            own = table[table["attack"] == attack].pivot_table(source, "victim", "evaluated_on")
            matrix = own.reindex(index=NETWORKS, columns=NETWORKS).to_numpy()
            axes.imshow(matrix, cmap="Blues", vmin=0, vmax=100, aspect="auto")
            for row, values in enumerate(matrix):
                for column, value in enumerate(values):
                    colour = "white" if value > 55 else "black"
                    axes.text(column, row, f"{value:.0f}", ha="center", va="center", color=colour)
            axes.set_title(f"{title}: {name}")
            axes.set_xticks(range(4), NETWORKS.values())
            axes.set_yticks(range(4), NETWORKS.values())
    figure.supxlabel("The network that classified the clouds")
    figure.supylabel("The network that was attacked")
    return figure


def panels():
    """Success above and transfer below, for each norm."""
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    grid = figure.subplots(2, 2, sharex="col", sharey="row")
    grid[0, 0].set(ylabel="Success on the victim, %", ylim=(0, 103))
    grid[1, 0].set_ylabel("Transfer, %")
    return figure, grid


def draw_rates(column, means, **style):
    column[0].plot(means["success"], marker="o", markersize=3, **style)
    column[1].plot(means["transfer"], marker="o", markersize=3, **style)
    style["label"] += ": its noise control"
    column[1].plot(means["noise_transfer"], linestyle=":", **style)


def draw_budgets(table):
    figure, grid = panels()
    for column, (norm, label) in zip(grid.T, NORMS.items(), strict=True):
        for attack, name in ATTACKS.items():
            own = table[(table["attack"] == attack) & (norm_of(table["budget"]) == norm)]
            means = own.groupby(epsilon_of(own["budget"])).mean(numeric_only=True)
            draw_rates(column, means, color=COLOURS[attack], label=name)
        column[1].set_xlabel(label)
    grid[1, 0].set_ylim(bottom=0)
    figure.legend(*grid[1, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def draw_gamma(table):
    figure, grid = panels()
    gamma = table["attack"].str.partition("gamma=")[2].replace("", "0.25").astype(float)
    for column, (norm, label) in zip(grid.T, NORMS.items(), strict=True):
        own = table[norm_of(table["budget"]) == norm]
        means = own.groupby(gamma).mean(numeric_only=True)
        draw_rates(column, means, color=COLOURS["advpc"], label="AdvPC")
        column[0].set_title(f"{label} of {epsilon_of(own['budget']).iloc[0]:g}")
        column[1].set(xlabel="γ, the auto-encoder's share of the loss", xticks=means.index)
    grid[1, 0].set_ylim(bottom=0)
    grid[1, 0].legend()
    return figure


def draw_defences(table):
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    spans = {"Untargeted (Tables 5 to 12)": (5, 12), "Targeted (Tables 17 to 20)": (17, 20)}
    number = pd.to_numeric(table["table"], errors="coerce")
    for axes, (title, span) in zip(figure.subplots(2), spans.items(), strict=True):
        for place, (attack, name) in enumerate(ATTACKS.items()):
            own = table[number.between(*span) & (table["attack"] == attack)]
            means = own.groupby("defense")[list(SOURCES)].mean().reindex(DEFENSES)
            at = [index + 0.27 * (place - 1) for index in range(len(DEFENSES))]
            axes.bar(at, means["ours"], 0.25, color=COLOURS[attack], alpha=0.75, label=name)
            marks = [("paper", "D", "black"), ("noise", "_", "#c0392b")]
            for source, marker, colour in marks:
                label = None if place else SOURCES[source]
                axes.plot(at, means[source], marker, color=colour, markersize=6, label=label)
        axes.set(title=title, ylabel="Clouds misclassified, %", ylim=(0, 105))
        axes.set_xticks(range(len(DEFENSES)), DEFENSES.values())
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("runs", nargs="+", type=Path)
    options.add_argument("--out", type=Path, default=".", help="a folder")
    given = options.parse_args()
    tables = {name: sweep(given.runs, name) for name in ("budgets", "gamma")}
    tables["tables"] = beside_paper(given.runs)
    for name, table in tables.items():
        table.round(2).to_csv(given.out / f"advpc-{name}.csv", index=False)
    figures = {
        "transfer": draw_matrices(tables["tables"]),
        "defences": draw_defences(tables["tables"]),
        "budgets": draw_budgets(tables["budgets"]),
        "gamma": draw_gamma(tables["gamma"]),
    }
    for name, figure in figures.items():
        figure.savefig(given.out / f"advpc-{name}.png", dpi=90)
