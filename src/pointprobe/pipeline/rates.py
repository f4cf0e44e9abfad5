"""From one row a cloud to rates that say what they count."""

from collections.abc import Collection, Iterator
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..attacks.core.budgets import parse_budget
from .manifest import NONE

ROW_KEYS = ["victim", "attack", "budget", "defense", "attacker", "evaluated_on", "seed"]
DISTANCES = ["l2", "linf", "point_l2", "chamfer", "hausdorff", "changed_points"]
_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(hits: int, total: int) -> tuple[float, float]:
    """The 95% score interval of a proportion."""
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    spread = _Z * (hits * (total - hits) / total + _Z**2 / 4) ** 0.5 / (total + _Z**2)
    return 0.0 if hits == 0 else centre - spread, 1.0 if hits == total else centre + spread


def rate(name: str, outcomes: Any) -> dict[str, Any]:
    """The share of true ``outcomes``, with its count and interval; empty if none is known."""
    known = pd.array(outcomes, dtype="boolean").dropna()
    hits, total = int(known.sum()), len(known)
    values = (hits / total, hits, *wilson_interval(hits, total)) if total else (np.nan,) * 4
    return dict(zip([name, f"{name}_count", f"{name}_low", f"{name}_high"], values, strict=True))


def summarise(clouds: pd.DataFrame, measures: Collection[str] = ()) -> pd.DataFrame:
    """One row for each victim, attack, budget, defence, model and seed."""
    has_units = clouds["budget"].str.contains(r"\d[cm]?m$").any()
    rows, lengths = [], ["l2", "linf", "point_l2"] if has_units else []
    for keys, group in clouds.groupby(ROW_KEYS, sort=False):
        right = group["clean_correct"].astype("boolean")
        rows.append(
            {
                **dict(zip(ROW_KEYS, keys, strict=True)),
                "kept": group["kept"].iloc[0],
                "targeted": bool(group["target"].notna().any()),
                "clouds": len(group),
                **rate("clean_accuracy", right),
                **rate("success", group["success"]),
                **rate("success_when_correct", group["success"][right.fillna(False)]),
                **rate("robust_accuracy", (right & group["correct"])[right.notna()]),
                **rate("noise_success", group["noise_success"]),
                **rate("shuffled_success", group["shuffled_success"]),
                **{
                    f"mean_{name}": group[name].mean(skipna=False)
                    for name in [*DISTANCES, "steps", *measures]
                },
                **{
                    f"mean_{name}_metres": (group[name] * group["metres"]).mean(skipna=False)
                    for name in lengths
                },
            }
        )
    return pd.DataFrame(rows)


def broken_within(rows: pd.DataFrame, budget: str, *, with_controls: bool = True) -> pd.Series:
    """Which rows hold a cloud that is within the budget and that the model gets wrong.

    The budget "none" stands for the attacks that fit no budget.
    """
    is_within, control_is_within = rows["budget"] == NONE, True
    if budget != NONE:
        limit = parse_budget(budget)
        limits = limit.limits(torch.tensor(rows["metres"].to_numpy(float))).numpy()
        is_within, control_is_within = rows[limit.column] <= limits, rows["noise_matched"]
    is_wrong = ~rows["correct"]
    if with_controls:
        is_wrong |= (control_is_within & ~rows["noise_correct"]).fillna(False)
    return (is_within & is_wrong).astype(bool)


def unions(clouds: pd.DataFrame) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """For each victim, defence, seed and budget: all the rows that the victim classified."""
    budgets = clouds.groupby("victim")["budget"].unique()
    keys = ["evaluated_on", "defense", "seed"]
    for (model, defense, seed), rows in clouds.groupby(keys, sort=False):
        for budget in budgets.get(model, []):
            yield {"victim": model, "budget": budget, "defense": defense, "seed": seed}, rows


def survivors(rows: pd.DataFrame, budget: str) -> pd.DataFrame:
    """One row a cloud, and whether it ``survives`` everything in ``rows`` within the budget.

    Any cloud counts, a control too, whichever budget, model or target its attack was given.
    """
    survives = rows["clean_correct"].astype(bool) & ~broken_within(rows, budget)
    grouped = rows.assign(survives=survives).groupby("cloud", sort=False)
    return grouped.agg({"label": "first", "clean_correct": "all", "survives": "all"})


def worst_case(clouds: pd.DataFrame, suites: Collection[tuple[str, str, str, int]]) -> pd.DataFrame:
    """Each victim's accuracy under the union of the attacks.

    ``suites`` holds each victim, defence, budget and seed that the standard suite attacked.
    """
    table = []
    for keys, rows in unions(clouds):
        found = survivors(rows, keys["budget"])
        place = keys["victim"], keys["defense"], keys["budget"], keys["seed"]
        table.append(
            keys
            | {"clouds": len(found)}
            | rate("clean_accuracy", found["clean_correct"])
            | rate("robust_accuracy", found["survives"])
            | {"standard_suite": place in suites, "is_budgeted": keys["budget"] != NONE}
        )
    return pd.DataFrame(table)
