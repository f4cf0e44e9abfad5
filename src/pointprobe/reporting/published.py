"""A run's figures beside those of the AdvPC paper (Hamdi et al. 2020)."""

from importlib.resources import as_file, files
from typing import Any

import numpy as np
import pandas as pd

from .. import geometry
from ..attacks.registry import parse_attack
from ..pipeline.manifest import NONE, SetKey
from ..pipeline.results import Results
from .analysis import is_transfer, norm_of
from .tables import number

LEGEND = (
    "Each cell is ours / the paper's / our noise control. Rates are in %, over all clouds. "
    "Distances are means over the successes; Chamfer is times 1,000, and EMD a sum over the points."
)
_KEYS = ["victim", "attack", "budget", "defense"]


def published() -> pd.DataFrame:
    """The paper's tables, in our names. An empty ``evaluated_on`` stands for the other models."""
    with as_file(files(__package__) / "published.csv") as path:
        table = pd.read_csv(path, dtype={"table": str}, keep_default_na=False)
    labels = {text: parse_attack(text).label for text in table["attack"].unique()}
    return table.assign(attack=table["attack"].map(labels))


def beside_published(results: Results) -> pd.DataFrame:
    """One row for each figure of the study's ``paper`` tables that the run measured."""
    if not (wanted := results.manifest.paper) or results.clouds.empty:
        return pd.DataFrame()
    theirs, clouds = published(), results.clouds
    theirs = theirs[theirs["table"].isin(wanted)]
    as_coded = theirs[theirs["attack"] == "advpc"].assign(attack="advpc-code")
    clouds = clouds[clouds["attacker"] == "oblivious"]
    # A penalty's weight is only where its bisection starts, so it makes no other attack.
    method = clouds["attack"].str.replace(r",penalty_weight=[^,]*", "", regex=True)
    clouds = clouds.assign(method=method, norm=norm_of(clouds["budget"]), every="all")
    groups = dict(iter(clouds.groupby(["victim", "method", "budget", "defense"])))
    groups |= dict(iter(clouds.groupby(["every", "method", "norm", "defense"])))
    found = []
    for entry in pd.concat([theirs, as_coded]).to_dict("records"):
        rows = groups.get(tuple(entry[key] for key in _KEYS), clouds[:0])
        on = entry["evaluated_on"]
        rows = rows[rows["evaluated_on"] == on if on else is_transfer(rows)]
        variants = rows.groupby("attack", sort=False)
        for label, own in variants:
            ours, noise = _measure(entry["metric"], own, results)
            attack = label if variants.ngroups > 1 else entry["attack"]
            measured = {"attack": attack, "ours": ours, "noise": noise, "clouds": len(own)}
            found.append(entry | measured)
    return pd.DataFrame(found).rename(columns={"value": "paper"})


def _measure(metric: str, rows: pd.DataFrame, results: Results) -> tuple[float, float]:
    def share(flags: pd.Series) -> float:
        return 100 * flags.astype(float).mean()

    if metric == "success":
        return share(rows["success"]), share(rows["noise_success"])
    if metric == "error":
        return share(~rows["correct"]), share(~rows["noise_correct"])
    if metric == "emd":
        sums = [
            len(attacked.points[row])
            * geometry.emd(attacked.points[row][None], attacked.clean[row][None])
            for key, own in rows.groupby(["attack", "budget", "defense", "victim", "seed"])
            if (attacked := results.sets[SetKey(*key)]).clean is not None
            for row in np.flatnonzero(own["success"].to_numpy(bool)).tolist()
        ]
        return pd.Series(map(float, sums), dtype=float).mean(), np.nan
    return rows[metric][rows["success"]].mean() * (1000 if metric == "chamfer" else 1), np.nan


def readable(results: Results) -> dict[str, pd.DataFrame]:
    """A table for each of the paper's."""

    def column(row: Any) -> str:
        if row["metric"] not in ("success", "error"):
            return row["metric"]
        return row["defense"] if row["defense"] != NONE else row["evaluated_on"] or "transfer"

    def cell(row: Any) -> str:
        digits = 1 if row["metric"] in ("success", "error") else 2
        values = [row["ours"], row["paper"], row["noise"]][: 4 - digits]
        return " / ".join(number(value, digits) for value in values)

    tables, found = {}, beside_published(results)
    for name, rows in found.groupby("table", sort=False) if len(found) else ():
        rows = rows.assign(column=rows.apply(column, axis=1), cell=rows.apply(cell, axis=1))
        wide = rows.pivot_table("cell", _KEYS[:3], "column", aggfunc="first", sort=False)
        title = f"table_{name}" if name.isdigit() else name
        tables[title] = wide.fillna("-").reset_index().rename_axis(columns=None)
    return tables
