"""Threats and their sizes in plain words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...attacks.core.budgets import L2, Budget, Linf, Points, parse_budget
from ...data.frames import METRES
from ...pipeline.manifest import NONE, AuditRecord
from ...pipeline.results import Results
from ...pipeline.threats import damage_of
from ...wording import counted


class Words(NamedTuple):
    # For use within a sentence.
    name: str
    title: str
    text: str


_DAMAGE = {
    "noise": ("sensor noise", "Points are shaken at random."),
    "stray": ("stray points", "Clutter appears around the object."),
    "missing": ("missing points", "The cloud is sparser, uneven or has holes."),
    "shape": ("tilts and bends", "The object is turned, stretched or bent."),
    "view": ("one-sided views", "Only what one camera or LiDAR would see is left."),
}
_MOVES = {
    "linf": (
        "small moves of all points",
        "along each axis",
        "No coordinate changes by more: a limit called L∞.",
    ),
    "l2": (
        "moves of a limited total",
        "in total",
        "The total, called L2, is the root of the sum of the squared moves.",
    ),
    "point-l2": ("small moves of all points", "each", ""),
}


def listed(names: Sequence[str], most: int = 4) -> str:
    names = list(
        names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    )
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _rounded(value: float) -> str:
    return np.format_float_positional(value, 2, unique=False, fractional=False, trim="-")


def _size(kind: type[Budget], value: float, unit: str | None = None) -> str:
    if kind is Points:
        return counted(value, "point")
    if unit:
        return f"{value:g} {unit}"
    return f"{value:g} × the radius" if kind is L2 else f"{100 * value:g}% of the radius"


def _move(budget: Budget, further: str) -> Words:
    name, scope, definition = _MOVES[budget.name]
    size = _size(type(budget), budget.epsilon, budget.unit)
    return Words(name, f"Points moved {size} {scope}", f"{definition} {further}".strip())


def describe(results: Results, kind: str, threat: str) -> Words:
    if kind == "damage":
        return _damage(results, threat)
    if kind == "clean":
        return Words("nothing", "Clean clouds", "The clouds as they were given.")
    if results.manifest.audit:
        return _audited(results, results.manifest.audit, threat)
    return _attacked(results, threat)


def _damage(results: Results, threat: str) -> Words:
    sets = results.corruptions
    sets = sets[sets["corruption"].map(damage_of) == threat]
    name, text = _DAMAGE.get(threat, (threat, ""))
    levels = sorted(sets["severity"].unique())
    scope = (
        "all 5 severities"
        if len(levels) == 5
        else f"severity {listed(list(map(str, levels)))} of 5"
    )
    kinds = sets["corruption"].unique().tolist()
    which = f"{len(kinds)} kinds" if results.manifest.audit else listed(kinds, 3)
    return Words(name, name.capitalize(), f"{text} The mean over {which}, at {scope}.".strip())


def _attacked(results: Results, threat: str) -> Words:
    sets = [entry for entry in results.manifest.adversarial_sets if entry.budget == threat]
    attacks = listed(list(dict.fromkeys(entry.form_of or entry.attack for entry in sets)))
    rows = results.unions[results.unions["budget"] == threat]
    aim = "targeted " if results.manifest.targeted else ""
    figure = "mIoU" if results.manifest.segmentation else "Accuracy"
    text = f"{figure} under these {aim}attacks alone: {attacks}."
    if len(rows) and rows["standard_suite"].all():
        text = "The worst case, found by the standard suite: a fixed series of strong attacks."
    name = f"attacks within {threat}"
    if threat == NONE:
        return Words("attacks that fit no budget", "Changes of any size", text)
    budget = parse_budget(threat)
    if isinstance(budget, Points):
        return Words(name, f"{counted(budget.count, 'point')} added or dropped", text)
    return _move(budget, text)._replace(name=name)


def _audited(results: Results, audit: AuditRecord, threat: str) -> Words:
    stated = audit.threats[threat].stated
    length = ""
    if audit.unit:
        radius = results.clouds["metres"].median() / METRES[audit.unit]
        length = f"That is {_rounded(stated * radius)} {audit.unit} on the median cloud."
    return {
        "rotation": Words(
            "the worst rotation",
            f"Turned by up to {stated:g}°",
            "The worst turn that a search finds, about any axis.",
        ),
        "transfer": Words(
            "transfer",
            "Attacked without access to the model",
            f"Transfer: points were moved {_size(Linf, stated)} along each axis, to fool the "
            f"bundled {audit.surrogate}.",
        ),
        "added": Words(
            "added points",
            f"{counted(stated, 'point')} added",
            "They may lie anywhere, however far away.",
        ),
        "dropped": Words(
            "dropped points",
            f"{counted(stated, 'point')} dropped",
            "The attacker removes those that matter most.",
        ),
        "l2": _move(L2(stated), length),
        "linf": _move(Linf(stated), length),
    }[threat]


def breaking_point(row: Any, audit: AuditRecord | None) -> str:
    """The median of the smallest budgets in a row of the scorecard, or nothing."""
    if audit is None or np.isnan(row.get("median", np.nan)):
        return ""
    limit = parse_budget(audit.threats[row["threat"]].budget)
    if np.isinf(row["median"]):
        return f"Most clouds withstand even {_size(type(limit), limit.epsilon)}."
    column, unit, scale = "median", "× the radius", 1
    if isinstance(limit, Points):
        unit = "point" if row["median"] == 1 else "points"
    elif audit.unit:
        column, unit = "median_length", audit.unit
    elif isinstance(limit, Linf):
        unit, scale = "% of the radius", 100
    value, low, high = (
        "∞" if np.isinf(own) else f"{own:g}" if isinstance(limit, Points) else _rounded(own)
        for own in (scale * row[column + end] for end in ("", "_low", "_high"))
    )
    return f"Half of the clouds fall at {value}{'' if scale == 100 else ' '}{unit} [{low}, {high}]."
