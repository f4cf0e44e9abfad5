"""Results as people read them."""

from typing import Any

import pandas as pd

from ..studies.evaluation import Evaluation
from .analysis import with_strongest

LEGEND = (
    "Rates are in % [95% interval]. Success counts all clouds, as the papers do; if correct, only "
    "those classified correctly when clean. Robust: right both when clean and when attacked. "
    "Noise: the success of as large a change made at random. "
    "Distances are means over all clouds; Chamfer adds both directions' mean squared distances."
)
# With more worst cases than this, each model gets one sentence and the table says the rest.
SPELLED_OUT = 6


def number(value: float, digits: int = 1, scale: float = 1) -> str:
    return "-" if pd.isna(value) else f"{scale * value:.{digits}f}"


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


def subject_line(evaluation: Evaluation) -> str:
    data = evaluation.settings["data"]
    kind = "synthetic clouds" if data["synthetic"] else "clouds"
    victims = ", ".join(evaluation.settings["victims"])
    return f"{data['clouds']} {kind} of {data['name']}, attacked on {victims}"


def behind(row: Any) -> str:
    return "" if row["defense"] == "none" else f" behind {row['defense']}"


def tested_on(row: Any) -> str:
    """The model, any defence, and whether the attacker knew of it."""
    return row["evaluated_on"] + (behind(row) and f"{behind(row)} ({row['attacker']})")


def headlines(evaluation: Evaluation) -> list[str]:
    worst = with_strongest(evaluation)
    lines = []
    for _, group in worst.groupby(["victim", "defense", "seed"], sort=False) if len(worst) else ():
        rows = group.to_dict("records")
        first, seed = rows[0], f" (seed {rows[0]['seed']})" * (worst["seed"].nunique() > 1)
        line = (
            f"{first['victim']}{behind(first)}{seed} gets {first['clean_accuracy']:.1%} of the "
            "clean clouds right."
        )
        if len(worst) > SPELLED_OUT:
            rows = [min(rows, key=lambda row: row["robust_accuracy"])]
        for row in rows:
            line += (
                f" Worst-case accuracy within {row['budget']}: {row['robust_accuracy']:.1%} "
                f"({row['robust_accuracy_count']} of {row['clouds']}; 95% interval "
                f"{100 * row['robust_accuracy_low']:.0f} to "
                f"{100 * row['robust_accuracy_high']:.0f})"
            )
            several = evaluation.summary["attack"].nunique() > 1 and pd.notna(row["strongest"])
            line += f"; the strongest attack is {row['strongest']}." if several else "."
        lines.append(line)
    return lines


def _without_constants(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    return table.drop(columns=[name for name in columns if table[name].nunique() < 2])


def readable_worst_case(evaluation: Evaluation) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "model": row["victim"] + behind(row),
            "seed": row["seed"],
            "budget": row["budget"],
            "clean": percentage(row, "clean_accuracy"),
            "worst case": percentage(row, "robust_accuracy", interval=True),
            "strongest attack": row["strongest"],
        }
        for row in with_strongest(evaluation).to_dict("records")
    )
    return _without_constants(table, "seed")


def readable(summary: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "victim": row["victim"],
            "seed": row["seed"],
            "attack": row["attack"] + " (targeted)" * row["targeted"],
            "budget": row["budget"],
            "kept": "-" if pd.isna(row["kept"]) else row["kept"],
            "on": tested_on(row),
            "clean": percentage(row, "clean_accuracy"),
            "success": percentage(row, "success", interval=True),
            "if correct": percentage(row, "success_when_correct"),
            "robust": percentage(row, "robust_accuracy"),
            "noise": percentage(row, "noise_success"),
            "L2": number(row["mean_l2"], 2),
            "Linf": number(row["mean_linf"], 3),
            "Chamfer": number(row["mean_chamfer"], 5),
            "points": number(row["mean_changed_points"]) if pd.isna(row["mean_l2"]) else "-",
        }
        for row in summary.to_dict("records")
    )
    table = table.drop(columns=["points"] * int((table["points"] == "-").all()))
    return _without_constants(table, "victim", "seed")
