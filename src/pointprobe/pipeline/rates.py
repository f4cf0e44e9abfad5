"""From one row a cloud to rates that say what they count."""

from collections.abc import Collection, Iterator
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..attacks.core.budgets import parse_budget
from .manifest import NONE
from .mious import mean, metric_of, mious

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
        rows.append(
            {
                **dict(zip(ROW_KEYS, keys, strict=True)),
                "kept": group["kept"].iloc[0],
                "targeted": bool(group["target"].notna().any()),
                "clouds": len(group),
                **(_of_points(group) if "overlaps" in group else _of_clouds(group)),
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


def _of_clouds(rows: pd.DataFrame) -> dict[str, Any]:
    right = rows["clean_correct"].astype("boolean")
    return {
        **rate("clean_accuracy", right),
        **rate("success", rows["success"]),
        **rate("success_when_correct", rows["success"][right.fillna(False)]),
        **rate("robust_accuracy", (right & rows["correct"])[right.notna()]),
    }


def _of_points(rows: pd.DataFrame) -> dict[str, Any]:
    found = mious(rows, "clean_") | mious(rows) | mious(rows, "noise_")
    found |= mean("robust_miou", np.minimum(rows["clean_iou"], rows["iou"]))
    found |= mean("shuffled_miou", rows["shuffled_iou"])
    for start in ("clean_", "", "noise_") if rows["target"].notna().any() else ():
        found |= mean(f"{start}left", rows[f"{start}left"])
    return found | rate("success", rows["success"])


def merit(rows: pd.DataFrame, version: str = "") -> pd.Series:
    """How right the model is on a ``version`` of each cloud, such as "clean_": 0, 1 or the IoU."""
    name = "iou" if metric_of(rows) == "miou" else "correct"
    return rows[version + name].astype(float)


def is_spoilt(rows: pd.DataFrame) -> pd.Series:
    """Where the change cost a cloud its class, or a fifth of its IoU."""
    return merit(rows) < 0.8 * merit(rows, "clean_")


def within(rows: pd.DataFrame, budget: str) -> tuple[pd.Series, pd.Series]:
    """Which rows' clouds are within the budget, and which rows' controls.

    The budget "none" stands for the attacks that fit no budget.
    """
    if budget == NONE:
        return rows["budget"] == NONE, rows["budget"] == NONE
    limit = parse_budget(budget)
    limits = limit.limits(torch.tensor(rows["metres"].to_numpy(float))).numpy()
    is_within = rows[limit.column] <= limits
    return is_within, is_within & rows["noise_matched"]


def broken_within(rows: pd.DataFrame, budget: str, *, with_controls: bool = True) -> pd.Series:
    """Which rows hold a cloud that is within the budget and that a classifier gets wrong."""
    is_within, control_is_within = within(rows, budget)
    is_broken = is_within & ~rows["correct"]
    if with_controls:
        is_broken |= (control_is_within & ~rows["noise_correct"]).fillna(False)
    return is_broken.astype(bool)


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
    For a segmenter, that is the IoU of its worst version, whose ``overlaps`` come with it.
    """
    if "overlaps" in rows:
        return _worst_versions(rows, budget)
    survives = rows["clean_correct"].astype(bool) & ~broken_within(rows, budget)
    grouped = rows.assign(survives=survives).groupby("cloud", sort=False)
    return grouped.agg({"label": "first", "clean_correct": "all", "survives": "all"})


def _worst_versions(rows: pd.DataFrame, budget: str) -> pd.DataFrame:
    is_within, control_is_within = within(rows, budget)
    versions = {"clean_": rows, "": rows[is_within], "noise_": rows[control_is_within]}
    found = pd.concat(
        own.assign(iou=own[f"{start}iou"], overlaps=own[f"{start}overlaps"])
        for start, own in versions.items()
    )
    found = found.sort_values(["cloud", "iou"], kind="stable").drop_duplicates("cloud")
    found = found.set_index("cloud")[["label", "clean_iou", "clean_overlaps", "iou", "overlaps"]]
    return found.assign(survives=found["iou"])


def worst_case(clouds: pd.DataFrame, suites: Collection[tuple[str, str, str, int]]) -> pd.DataFrame:
    """Each victim's accuracy under the union of the attacks.

    ``suites`` holds each victim, defence, budget and seed that the standard suite attacked.
    """
    table = []
    for keys, rows in unions(clouds):
        found = survivors(rows, keys["budget"])
        place = keys["victim"], keys["defense"], keys["budget"], keys["seed"]
        if "overlaps" in found:
            figures = mious(found, "clean_") | mious(found, name="robust_")
        else:
            figures = rate("clean_accuracy", found["clean_correct"])
            figures |= rate("robust_accuracy", found["survives"])
        table.append(
            keys
            | {"clouds": len(found)}
            | figures
            | {"standard_suite": place in suites, "is_budgeted": keys["budget"] != NONE}
        )
    return pd.DataFrame(table)
