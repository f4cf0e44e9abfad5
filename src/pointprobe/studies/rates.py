"""From one row a cloud to rates that say what they count."""

from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from ..attacks.core.budgets import parse_budget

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


def summarise(clouds: pd.DataFrame) -> pd.DataFrame:
    """One row for each victim, attack, budget, defence, model and seed."""
    rows = []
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
                **{
                    f"mean_{name}": group[name].mean(skipna=False) for name in [*DISTANCES, "steps"]
                },
            }
        )
    return pd.DataFrame(rows)


def survivors(clouds: pd.DataFrame) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """For each victim, defence, seed and budget: its clouds, and whether each ``survives``.

    Any cloud within the budget counts, whichever budget or model its attack was given.
    """
    budgets = clouds[clouds["budget"] != "none"].groupby("victim")["budget"].unique()
    for (model, defense, seed), rows in clouds.groupby(
        ["evaluated_on", "defense", "seed"], sort=False
    ):
        tables = [table for _, table in rows.groupby(ROW_KEYS, sort=False)]
        for budget in map(parse_budget, budgets.get(model, [])):
            survives = tables[0]["clean_correct"].to_numpy(bool)
            for table in tables:
                within = table[budget.column].to_numpy() <= budget.epsilon
                survives = survives & ~(within & ~table["correct"].to_numpy(bool))
            keys = {"victim": model, "budget": str(budget), "defense": defense, "seed": seed}
            yield keys, tables[0][["label", "clean_correct"]].assign(survives=survives)


def worst_case(clouds: pd.DataFrame) -> pd.DataFrame:
    """Each victim's accuracy under the union of the attacks."""
    return pd.DataFrame(
        keys
        | {"clouds": len(table)}
        | rate("clean_accuracy", table["clean_correct"])
        | rate("robust_accuracy", table["survives"])
        for keys, table in survivors(clouds)
    )
