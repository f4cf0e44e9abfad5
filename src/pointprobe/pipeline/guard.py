"""A guard for CI, which passes only on evidence."""

from collections.abc import Mapping

import pandas as pd

from ..errors import InputError
from .manifest import NONE
from .mious import metric_of
from .results import Results


def shortfall_of(results: Results, least: float) -> str | None:
    """Why the run falls under an accuracy of ``least``, or None if it does not.

    Every attack on a model as deployed counts: behind its defences, if the run has any. A run that
    is no evidence either way raises an error.
    """
    if results.manifest.audit:
        return audit_shortfall(results, {None: least})
    if (rows := results.unions).empty:
        raise InputError("--fail-under needs attacks that were made for the model")
    is_defended = rows["defense"] != NONE
    rows = rows[is_defended | ~rows["victim"].isin(rows["victim"][is_defended])]
    column, metric = f"robust_{metric_of(rows)}", results.manifest.metric
    row = rows.loc[rows[column].idxmin()]
    if row[column] >= least - 1e-12:
        if reason := _missing_evidence(results, rows):
            raise InputError(f"--fail-under cannot pass: {reason}")
        return None
    model = row["victim"] + ("" if row["defense"] == NONE else f" behind {row['defense']}")
    scope = f"within {row['budget']}" if row["is_budgeted"] else "that fit no budget"
    what = f"{metric} of {model} under these attacks"
    if row["standard_suite"]:
        what = f"worst-case {metric} of {model}"
    return f"the {what} {scope} is {row[column]:.1%}, under {100 * least:g}%"


def audit_shortfall(results: Results, limits: Mapping[str | None, float]) -> str | None:
    """As ``shortfall_of``, with a least accuracy by threat. That of None is for every attack."""
    manifest, rows = results.manifest, results.scorecard
    rows = rows[rows["model"] == manifest.victims[0]].set_index("threat")
    failures = [
        f"{accuracy:.1%} under the threat {threat}, less than {100 * least:g}%"
        for name, least in limits.items()
        for threat, accuracy in rows[metric_of(rows)].items()
        if (threat == name or (name is None and rows["kind"][threat] == "attack"))
        and accuracy < least - 1e-12
    ]
    if failures:
        return f"the {manifest.metric} of {manifest.victims[0]} is {'; '.join(failures)}"
    if manifest.faults:
        raise InputError(f"--fail-under cannot pass: {manifest.faults[0].removesuffix('.')}")
    if unknown := [name for name in limits if name and name not in rows.index]:
        raise InputError(f"--fail-under cannot pass: this audit has no figure for {unknown[0]}")
    return None


def _missing_evidence(results: Results, rows: pd.DataFrame) -> str | None:
    manifest = results.manifest
    if manifest.faults:
        return manifest.faults[0].removesuffix(".")
    if results.clouds["target"].notna().any():
        return "targeted attacks alone say little about accuracy; leave out the target"
    adaptive = {(*entry.opponent, entry.seed, entry.budget) for entry in manifest.sets}
    any_budget = {key[:3] for key in adaptive}
    for row in rows.to_dict("records"):
        key = row["victim"], row["defense"], row["seed"]
        if not ((*key, row["budget"]) in adaptive if row["is_budgeted"] else key in any_budget):
            return f"no attack knew of {row['defense']}; attack through it too, with --adaptive"
    if manifest.migrated_from in (1, 2):
        made_by = manifest.versions["pointprobe"]
        return f"pointprobe {made_by} did not test for masked gradients; make the run anew"
    return None
