"""From an audit's rows to each cloud's smallest budget, and the curves that those give."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..attacks.core.budgets import Points, parse_budget
from ..data.frames import METRES
from .manifest import AuditedThreat, AuditRecord
from .rates import broken_within, rate

KEYS = ["model", "threat"]


def smallest_budgets(clouds: pd.DataFrame, audit: AuditRecord) -> pd.DataFrame:
    """One row for each threat and cloud of the audited model.

    ``smallest`` is 0 for a cloud that is wrong when clean, and infinite if nothing broke it.
    ``length`` is the same in the data's own unit, where it has one and points were moved.
    """
    tables = []
    for name, threat in audit.threats.items() if len(clouds) else ():
        searched = clouds[(clouds["attack"] == threat.attack) & (clouds["victim"] == audit.model)]
        if threat.has_curve and len(searched):
            table = smallest_found(clouds, threat, audit.model)
            has_length = audit.unit and not isinstance(parse_budget(threat.budget), Points)
            scales = table.pop("metres") / METRES[audit.unit or "m"]
            table["length"] = table["smallest"] * scales if has_length else np.nan
            table.insert(0, "model", audit.model)
            table.insert(1, "threat", name)
            tables.append(table)
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def smallest_found(clouds: pd.DataFrame, threat: AuditedThreat, model: str) -> pd.DataFrame:
    """Any attack's cloud counts against a move, but adding and dropping stay apart."""
    budget, rows = parse_budget(threat.budget), clouds[clouds["evaluated_on"] == model]
    if isinstance(budget, Points):
        rows = rows[rows["attack"] == threat.attack]
    sizes = rows[budget.column].where(broken_within(rows, threat.budget), np.inf)
    grouped = rows.assign(smallest=sizes.where(rows["clean_correct"], 0)).groupby("cloud")
    columns = {"id": "first", "label": "first", "metres": "first", "smallest": "min"}
    return grouped.agg(columns).reset_index()


def curves(smallest: pd.DataFrame, column: str = "smallest") -> pd.DataFrame:
    """Each model's accuracy under each threat, at every ``budget`` where it falls."""
    return pd.DataFrame(
        {**dict(zip(KEYS, keys, strict=True)), "budget": size, **rate("accuracy", sizes > size)}
        for keys, sizes in smallest.dropna(subset=column).groupby(KEYS, sort=False)[column]
        for size in np.unique([0, *sizes[np.isfinite(sizes)]])
    )


class Median(NamedTuple):
    value: float
    low: float
    high: float


def median(sizes: pd.Series) -> Median:
    """The budget that breaks half of the clouds that are right when clean, with a 95% interval.

    The interval's ends are order statistics. With too few clouds, it runs from 0 to infinity.
    """
    from scipy.stats import binom  # SciPy is slow to import.

    ordered = np.sort(sizes[sizes > 0].to_numpy(float))
    if not (count := len(ordered)):
        return Median(np.nan, np.nan, np.nan)
    bounded, rank = [0, *ordered, np.inf], int(binom.ppf(0.025, count, 0.5))
    return Median(ordered[(count - 1) // 2], bounded[rank], bounded[count + 1 - rank])
