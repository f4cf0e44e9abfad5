"""Results as people read them, and as spreadsheets open them."""

from pathlib import Path
from typing import Any

import pandas as pd

from ..studies.evaluation import Evaluation

LEGEND = (
    "Rates are in % [95% interval]. Success counts all clouds, as the papers do; if correct, only "
    "those classified correctly when clean. Robust: right both when clean and when attacked. "
    "Noise: the success of the same displacements, shuffled among the points with random signs. "
    "Distances are means over all clouds; Chamfer adds both directions' mean squared distances."
)


def percentage(row: Any, name: str, *, interval: bool = False) -> str:
    if pd.isna(row[name]):
        return "-"
    bounds = f" [{100 * row[f'{name}_low']:.0f}, {100 * row[f'{name}_high']:.0f}]"
    return f"{100 * row[name]:.1f}{bounds * interval}"


def subject_line(evaluation: Evaluation) -> str:
    data = evaluation.settings["data"]
    kind = "synthetic clouds" if data["synthetic"] else "clouds"
    victim = evaluation.settings["victim"]["name"]
    return f"{data['clouds']} {kind} of {data['name']}, attacked on {victim}"


def behind(row: Any) -> str:
    return "" if row["defense"] == "none" else f" behind {row['defense']}"


def tested_on(row: Any) -> str:
    """The model, any defence, and whether the attacker knew of it."""
    return row["evaluated_on"] + (behind(row) and f"{behind(row)} ({row['attacker']})")


def headlines(evaluation: Evaluation) -> list[str]:
    return [
        f"Worst-case accuracy within {row['budget']}{behind(row)}: "
        f"{100 * row['robust_accuracy']:.1f}% "
        f"({row['robust_accuracy_count']} of {row['clouds']}; 95% interval "
        f"{100 * row['robust_accuracy_low']:.0f} to {100 * row['robust_accuracy_high']:.0f}), "
        f"against {100 * row['clean_accuracy']:.1f}% when clean."
        for row in evaluation.worst_case.to_dict("records")
    ]


def readable(summary: pd.DataFrame) -> pd.DataFrame:
    def distance(value: float, digits: int) -> str:
        return "-" if pd.isna(value) else f"{value:.{digits}f}"

    return pd.DataFrame(
        {
            "attack": row["attack"] + " (targeted)" * row["targeted"],
            "budget": row["budget"],
            "kept": "-" if pd.isna(row["kept"]) else row["kept"],
            "on": tested_on(row),
            "clean": percentage(row, "clean_accuracy"),
            "success": percentage(row, "success", interval=True),
            "if correct": percentage(row, "success_when_correct"),
            "robust": percentage(row, "robust_accuracy"),
            "noise": percentage(row, "noise_success"),
            "L2": distance(row["mean_l2"], 2),
            "Linf": distance(row["mean_linf"], 3),
            "Chamfer": distance(row["mean_chamfer"], 5),
        }
        for row in summary.to_dict("records")
    )


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    texts = table.select_dtypes(exclude=["number", "bool", "boolean"])
    table.assign(**{name: texts[name].map(as_text) for name in texts}).to_csv(path, index=False)
