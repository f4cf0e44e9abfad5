"""Results as people read them."""

import re
from typing import Any

import pandas as pd

from ..data.frames import METRES
from ..pipeline.manifest import NONE
from ..pipeline.rates import DISTANCES
from ..pipeline.results import Results
from .analysis import with_strongest

LEGEND = (
    "Rates are in % [95% interval]. Success counts all clouds, as the papers do; if correct, only "
    "those classified correctly when clean. Robust: right both when clean and when attacked. "
    "Noise: the success of as large a change made at random. Shuffled, where the order of the "
    "points matters: the success of the same clouds in another order. "
    "Distances are means over all clouds; Chamfer adds both directions' mean squared distances."
)
# With more worst cases than this, each model gets one sentence and the table says the rest.
SPELLED_OUT = 6


def number(value: float, digits: int = 1, scale: float = 1) -> str:
    return "-" if pd.isna(value) else f"{scale * value:z.{digits}f}"


def significant(value: float) -> str:
    return "-" if pd.isna(value) else f"{value:.3g}"


def measures_of(summary: pd.DataFrame) -> list[str]:
    """The names of the measures that were asked for, beyond the distances that every run has."""
    usual = {*DISTANCES, *(f"{name}_metres" for name in DISTANCES), "steps"}
    means = (name.removeprefix("mean_") for name in summary if name.startswith("mean_"))
    return [name for name in means if name not in usual]


def percentage(row: Any, name: str, *, interval: bool = False) -> str:
    if pd.isna(row[name]) or not interval:
        return number(row[name], scale=100)
    return (
        f"{100 * row[name]:.1f} [{100 * row[f'{name}_low']:.0f}, {100 * row[f'{name}_high']:.0f}]"
    )


def percentages(table: pd.DataFrame, headings: dict[str, str]) -> pd.DataFrame:
    """With the given columns renamed, and as percentages."""
    shown = {name: [number(value, scale=100) for value in table[name]] for name in headings}
    return table.assign(**shown).rename(columns=headings)


def subject_line(results: Results) -> str:
    data = results.manifest.data
    kind = "synthetic clouds" if data.synthetic else "clouds"
    victims = ", ".join(results.manifest.victims)
    if results.clouds.empty:
        return f"{data.clouds} {kind} of {data.name}, corrupted and classified by {victims}"
    return f"{results.clouds['cloud'].nunique()} {kind} of {data.name}, attacked on {victims}"


def behind(row: Any) -> str:
    return "" if row["defense"] == NONE else f" behind {row['defense']}"


def tested_on(row: Any) -> str:
    """The model, any defence, and whether the attacker knew of it."""
    return row["evaluated_on"] + (behind(row) and f"{behind(row)} ({row['attacker']})")


def accuracy_name(*runs: Results) -> str:
    """Only the standard suite gives a worst case."""
    is_worst = all(len(run.unions) and run.unions["standard_suite"].all() for run in runs)
    return "worst case" if is_worst else "under these attacks"


def headlines(results: Results) -> list[str]:
    if results.clouds.empty:
        return []
    worst, lines = with_strongest(results), []
    is_targeted, several = (
        results.summary["targeted"].any(),
        results.summary["attack"].nunique() > 1,
    )
    for _, group in worst.groupby(["victim", "defense", "seed"], sort=False) if len(worst) else ():
        rows = group.to_dict("records")
        line = _clean_sentence(rows[0], results)
        if len(worst) > SPELLED_OUT:
            rows = [min(rows, key=lambda row: row["robust_accuracy"])]
        for row in rows:
            name = f"Accuracy under these {'targeted ' if is_targeted else ''}attacks"
            name = "Worst-case accuracy" if row["standard_suite"] else name
            scope = f"within {row['budget']}" if row["is_budgeted"] else "that fit no budget"
            line += (
                f" {name} {scope}: {row['robust_accuracy']:.1%} "
                f"({row['robust_accuracy_count']} of {row['clouds']}; 95% interval "
                f"{100 * row['robust_accuracy_low']:.0f} to "
                f"{100 * row['robust_accuracy_high']:.0f})"
            )
            is_named = several and pd.notna(row["strongest"])
            line += f"; the strongest attack is {row['strongest']}." if is_named else "."
        lines.append(line)
    return lines


def _clean_sentence(row: Any, results: Results) -> str:
    manifest = results.manifest
    model = (
        row["victim"] + behind(row) + (f" (seed {row['seed']})" if len(manifest.seeds) > 1 else "")
    )
    if not manifest.model_labelled:
        return f"{model} gets {row['clean_accuracy']:.1%} of the clean clouds right."
    return (
        f"The data has no labels, so the accuracy of {model} is unknown; what follows is its "
        f"agreement with the clean predictions of {manifest.victims[0]}."
    )


def without_constants(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    return table.drop(columns=[name for name in columns if table[name].nunique() < 2])


def readable_worst_case(results: Results) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "model": row["victim"] + behind(row),
            "seed": row["seed"],
            "budget": row["budget"],
            "clean": percentage(row, "clean_accuracy"),
            accuracy_name(results): percentage(row, "robust_accuracy", interval=True),
            "strongest attack": row["strongest"] if pd.notna(row["strongest"]) else "-",
        }
        for row in with_strongest(results).to_dict("records")
    )
    return without_constants(table, "seed")


def _length(row: Any, name: str, digits: int) -> str:
    """In the unit of the row's budget, if it has one."""
    unit = re.search(r"\d([cm]?m)$", row["budget"])
    if unit is None or pd.isna(row[f"mean_{name}"]):
        return number(row[f"mean_{name}"], digits)
    return f"{row[f'mean_{name}_metres'] / METRES[unit[1]]:.3g} {unit[1]}"


def readable(summary: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "victim": row["victim"],
            "seed": row["seed"],
            "attack": row["attack"] + (" (targeted)" if row["targeted"] else ""),
            "budget": row["budget"],
            "kept": "-" if pd.isna(row["kept"]) else row["kept"],
            "on": tested_on(row),
            "clean": percentage(row, "clean_accuracy"),
            "success": percentage(row, "success", interval=True),
            "if correct": percentage(row, "success_when_correct"),
            "robust": percentage(row, "robust_accuracy"),
            "noise": percentage(row, "noise_success"),
            "shuffled": percentage(row, "shuffled_success"),
            "L2": _length(row, "l2", 2),
            "Linf": _length(row, "linf", 3),
            "Chamfer": number(row["mean_chamfer"], 5),
            "points": number(row["mean_changed_points"]) if pd.isna(row["mean_l2"]) else "-",
        }
        | {name: significant(row[f"mean_{name}"]) for name in measures_of(summary)}
        for row in summary.to_dict("records")
    )
    table = table.drop(columns=[n for n in ("shuffled", "points") if (table[n] == "-").all()])
    return without_constants(table, "victim", "seed")
