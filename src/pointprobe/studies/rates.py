"""From one row a cloud to rates that say what they count."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from ..attacks import Budget

ROW_KEYS = ["attack", "budget", "defense", "attacker", "evaluated_on"]
DISTANCES = ["l2", "linf", "point_l2", "chamfer", "hausdorff"]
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
    """One row for each attack, budget, defence and model."""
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
                **{f"mean_{name}": group[name].mean() for name in [*DISTANCES, "steps"]},
            }
        )
    return pd.DataFrame(rows)


def worst_case(tables: Sequence[pd.DataFrame], budgets: Sequence[Budget]) -> pd.DataFrame:
    """One model's accuracy under the union of attacks: any cloud within a budget counts."""
    rows = []
    for defense in dict.fromkeys(table["defense"].iloc[0] for table in tables):
        alike = [table for table in tables if table["defense"].iloc[0] == defense]
        for budget in budgets:
            clean = survives = alike[0]["clean_correct"].to_numpy(bool)
            for table in alike:
                within = table[budget.name.replace("-", "_")].to_numpy() <= budget.epsilon
                survives = survives & ~(within & ~table["correct"].to_numpy(bool))
            counts = rate("clean_accuracy", clean) | rate("robust_accuracy", survives)
            rows.append({"budget": str(budget), "defense": defense, "clouds": len(clean), **counts})
    return pd.DataFrame(rows)
