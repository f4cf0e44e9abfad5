"""Results as people read them."""

import re
from typing import Any

import pandas as pd

from ..data.frames import METRES
from ..pipeline.manifest import NONE
from ..pipeline.mious import metric_of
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


_POINT_LEGEND = (
    "Figures are in % [95% interval]. mIoU is the mean over the clouds of each one's IoU; by "
    "class, it is the mean over the {}. Noise: the mIoU after as large a change made at random. "
    "Shuffled, where the order of the points matters: that of the attacked clouds in another "
    "order. Distances are means over all clouds."
)


def legend(results: Results) -> str:
    if (own := results.manifest.segmentation) is None:
        return LEGEND
    classes = "categories" if own.has_parts else "classes of points, each counted over all clouds"
    text = _POINT_LEGEND.format(classes)
    if own.goal:
        fate = f"are not taken for {own.goal.target}" if own.goal.target else "keep their label"
        text += f" Left: the share of the points of {own.goal.hide} that {fate}."
        text += " Only those points were moved." * own.goal.confine
    return text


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
    is_attacked = not (results.manifest.audit or results.clouds.empty)
    count = results.clouds["cloud"].nunique() if is_attacked else data.clouds
    clouds = f"{count} {'synthetic ' * data.synthetic}cloud{'s' * (count != 1)} of {data.name}"
    victims = ", ".join(results.manifest.victims)
    if audit := results.manifest.audit:
        return f"Version {audit.version} of the audit, on {clouds}"
    return f"{clouds}, {'attacked on' if is_attacked else 'corrupted and classified by'} {victims}"


def behind(row: Any) -> str:
    return "" if row["defense"] == NONE else f" behind {row['defense']}"


def tested_on(row: Any) -> str:
    """The model, any defence, and whether the attacker knew of it."""
    return row["evaluated_on"] + (behind(row) and f"{behind(row)} ({row['attacker']})")


def accuracy_name(*runs: Results) -> str:
    """Only the standard suite gives a worst case."""
    is_worst = all(len(run.unions) and run.unions["standard_suite"].all() for run in runs)
    return "worst case" if is_worst else "under these attacks"


def without_constants(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    return table.drop(columns=[name for name in columns if table[name].nunique() < 2])


def readable_worst_case(results: Results) -> pd.DataFrame:
    metric, rows = metric_of(results.unions), with_strongest(results)
    if results.manifest.audit:  # It runs its sizes of move out of order.
        rows = rows.sort_values("budget", kind="stable")
    table = pd.DataFrame(
        {
            "model": row["victim"] + behind(row),
            "seed": row["seed"],
            "budget": row["budget"],
            "clean": percentage(row, f"clean_{metric}"),
            accuracy_name(results): percentage(row, f"robust_{metric}", interval=True),
            **(_by_class(row, "robust_") if metric == "miou" else {}),
            "strongest attack": row["strongest"] if pd.notna(row["strongest"]) else "-",
        }
        for row in rows.to_dict("records")
    )
    return without_constants(table, "seed")


def _length(row: Any, name: str, digits: int) -> str:
    """In the unit of the row's budget, if it has one."""
    unit = re.search(r"\d([cm]?m)$", row["budget"])
    if unit is None or pd.isna(row[f"mean_{name}"]):
        return number(row[f"mean_{name}"], digits)
    return f"{row[f'mean_{name}_metres'] / METRES[unit[1]]:.3g} {unit[1]}"


def _of_clouds(row: Any) -> dict[str, str]:
    return {
        "clean": percentage(row, "clean_accuracy"),
        "success": percentage(row, "success", interval=True),
        "if correct": percentage(row, "success_when_correct"),
        "robust": percentage(row, "robust_accuracy"),
        "noise": percentage(row, "noise_success"),
        "shuffled": percentage(row, "shuffled_success"),
    }


def _by_class(row: Any, start: str) -> dict[str, str]:
    return {
        "clean by class": percentage(row, "clean_class_miou"),
        "by class": percentage(row, f"{start}class_miou", interval=True),
    }


def _of_points(row: Any) -> dict[str, str]:
    found = {
        "clean": percentage(row, "clean_miou"),
        "mIoU": percentage(row, "miou", interval=True),
        "noise": percentage(row, "noise_miou"),
        "shuffled": percentage(row, "shuffled_miou"),
    }
    if not row["targeted"]:
        return found | _by_class(row, "")
    return found | {
        "left clean": percentage(row, "clean_left"),
        "left": percentage(row, "left", interval=True),
        "left noise": percentage(row, "noise_left"),
    }


def readable(summary: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "victim": row["victim"],
            "seed": row["seed"],
            "attack": row["attack"] + (" (targeted)" if row["targeted"] else ""),
            "budget": row["budget"],
            "kept": "-" if pd.isna(row["kept"]) else row["kept"],
            "on": tested_on(row),
            **(_of_points(row) if "miou" in row else _of_clouds(row)),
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
