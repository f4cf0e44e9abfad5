"""How each model does against each threat: the figures of the scorecard and of an audit's guard."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from .curves import median, smallest_found
from .manifest import NONE, AuditRecord, Manifest
from .mious import mean
from .rates import merit, survivors, wilson_interval

CLEAN = "clean"
# The kinds of everyday damage. A corruption that is not listed is a threat of its own.
DAMAGE = {
    "noise": ("jitter", "uniform", "gaussian", "impulse", "upsampling"),
    "stray": ("add-global", "add-local", "background"),
    "missing": ("drop-global", "drop-local", "cutout", "density-decrease", "density-increase"),
    "shape": ("scale", "rotate", "rotation", "shear", "free-form", "rbf", "inverse-rbf"),
    "view": ("occlusion", "lidar"),
}
KEYS = ["kind", "threat", "model", "defense"]
_FURTHER = ("", "_low", "_high")


def damage_of(corruption: str) -> str:
    return next((name for name, own in DAMAGE.items() if corruption in own), corruption)


def standing(manifest: Manifest, clouds: pd.DataFrame, corrupted: pd.DataFrame) -> pd.DataFrame:
    """One row for each threat, model, defence and cloud, with the share of its versions ``right``.

    ``kind`` is "clean", "damage" or "attack". A cloud has several versions under damage, and one
    for each seed. For a segmenter, ``right`` is their mean IoU.
    """
    clouds = clouds.assign(model=clouds.get("evaluated_on"))
    parts = [
        rows.assign(kind=CLEAN, threat=CLEAN, right=merit(rows, "clean_"))
        for rows in (clouds, corrupted)
        if len(rows)
    ]
    if len(corrupted):
        threats = corrupted["corruption"].map(damage_of)
        for name in dict.fromkeys([*DAMAGE, *threats.unique()]):
            rows = corrupted[threats == name]
            parts.append(rows.assign(kind="damage", threat=name, right=merit(rows)))
    if len(clouds):
        parts += audited(manifest.audit, clouds) if manifest.audit else _attacked(clouds)
    rows = pd.concat(part[[*KEYS, "cloud", "label", "right"]] for part in parts if len(part))
    grouped = rows.astype({"right": float}).groupby([*KEYS, "cloud"], sort=False)
    return grouped.agg({"label": "first", "right": "mean"}).reset_index()


def _attacked(clouds: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Each budget is a threat, as in the table of worst cases."""
    for budget, own in clouds.groupby("budget", sort=False):
        # A victim is judged only at its own budgets. The other models show transfer.
        models = own["model"][own["model"].eq(own["victim"]) | ~own["model"].isin(clouds["victim"])]
        judged = clouds[clouds["model"].isin(models)]
        for (model, defense, _), rows in judged.groupby(["model", "defense", "seed"], sort=False):
            found = survivors(rows, budget).reset_index().rename(columns={"survives": "right"})
            yield found.assign(kind="attack", threat=budget, model=model, defense=defense)


def audited(audit: AuditRecord, clouds: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """For each of an audit's attacks, whether each model gets each cloud ``right``."""
    for name, threat in audit.threats.items():
        for model, rows in clouds.groupby("evaluated_on", sort=False):
            attack, budget = (
                (threat.attack, threat.budget) if model == audit.model else threat.check
            )
            rows = rows[(rows["attack"] == attack) & (rows["budget"] == budget)]
            if rows.empty or (name == "transfer" and model == audit.surrogate):
                continue
            if threat.has_curve:
                rows = smallest_found(clouds, threat, str(model))
                right = rows["smallest"] > threat.stated
            elif "overlaps" in rows:
                rows = survivors(clouds[clouds["evaluated_on"] == model], budget).reset_index()
                right = rows["survives"]
            else:
                right = rows["clean_correct"] & rows["correct"] & rows["noise_correct"].fillna(True)
            yield rows.assign(kind="attack", threat=name, model=model, defense=NONE, right=right)


def scorecard(rows: pd.DataFrame, smallest: pd.DataFrame, segments: bool) -> pd.DataFrame:
    """One row for each threat, model and defence of ``standing``.

    An interval counts clouds and not their versions, which are not independent of each other.
    """
    table = []
    for keys, group in rows.groupby(KEYS, sort=False):
        row: dict[str, Any] = dict(zip(KEYS, keys, strict=True)) | {"clouds": len(group)}
        if segments:
            row |= mean("miou", group["right"])
        else:
            figures = group["right"].mean(), *wilson_interval(group["right"].sum(), len(group))
            row |= {f"accuracy{end}": value for end, value in zip(_FURTHER, figures, strict=True)}
        for column, name in (("smallest", "median"), ("length", "median_length")):
            if len(smallest):
                is_own = (smallest["threat"] == row["threat"]) & (smallest["model"] == row["model"])
                found = median(smallest.loc[is_own, column])
                row |= {name + end: value for end, value in zip(_FURTHER, found, strict=True)}
        table.append(row)
    return pd.DataFrame(table)
