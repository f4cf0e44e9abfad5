"""For each threat, a cloud that failed, ready to be drawn."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data.drawing import seen_from_above, thinned
from ...pipeline.corrupting import failures
from ...pipeline.manifest import Evaluator, SetEntry
from ...pipeline.rates import broken_within
from ...pipeline.results import Results, rows_of
from ...pipeline.threats import damage_of
from .content import Threat

_POINTS = 1024
# A picture is this many units wide, and spans this far from the centre in the common frame.
SIDE, _LEAST_REACH, _MOST_REACH = 200, 0.6, 1.6


class Picture(NamedTuple):
    label: str
    prediction: str
    # SVG paths: the far points, the near ones, and those that were added or dropped.
    far: str
    near: str
    marked: str


def pictures(results: Results, threats: list[Threat], model: Evaluator) -> dict[str, Picture]:
    """By the key of each threat that broke a cloud. They show different classes where they can."""
    found: dict[str, Picture] = {}
    for threat in threats:
        search = _damaged if threat.kind == "damage" else _attacked
        shown = {picture.label for picture in found.values()}
        if picture := next(search(results, threat.key, model, shown), None):
            found[threat.key] = picture
    return found


def _unshown_first(rows: Any, shown: set[str]) -> Any:
    return rows.sort_values("label", key=lambda labels: labels.isin(shown), kind="stable")


def _damaged(results: Results, key: str, model: Evaluator, shown: set[str]) -> Iterator[Picture]:
    for row in _unshown_first(failures(results.corrupted, model.model), shown).itertuples():
        if damage_of(row.corruption) == key and row.corruption in results.corrupted_failures:
            yield _picture(row, results.corrupted_failures[row.corruption], np.empty((0, 3)))


def _attacked(results: Results, key: str, model: Evaluator, shown: set[str]) -> Iterator[Picture]:
    for entry, read in results.sets.readers.items():
        if (budget := _budget_in(results, entry, key)) is None:
            continue
        rows = rows_of(results.clouds, entry, model).reset_index(drop=True)
        if rows.empty or entry.opponent.is_defended:
            continue
        rows = rows[rows["clean_correct"] & broken_within(rows, budget, with_controls=False)]
        for row in _unshown_first(rows, shown).itertuples():
            attacked = read()
            assert attacked.clean is not None
            yield _picture(row, *_changes(attacked.clean[row.Index], attacked.points[row.Index]))


def _budget_in(results: Results, entry: SetEntry, key: str) -> str | None:
    """The budget within which a set's clouds count under a threat, or None if they do not."""
    if results.manifest.audit is None:
        return key if entry.budget == key else None
    threat = results.manifest.audit.threats.get(key)
    if threat is None or threat.attack != entry.attack:
        return None
    kind = threat.budget.partition("=")[0]
    return f"{kind}={threat.stated}" if threat.has_curve else threat.budget


def _changes(clean: Tensor, attacked: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The points to draw plainly, and any that were added or dropped."""
    if len(clean) == len(attacked):
        return attacked.numpy(force=True), np.empty((0, 3))
    fewer, more = sorted((clean, attacked), key=len)
    common = set(map(tuple, fewer.tolist()))
    is_changed = torch.tensor([tuple(point) not in common for point in more.tolist()])
    return fewer.numpy(force=True), more[is_changed].numpy(force=True)


def _picture(row: Any, points: np.ndarray, marked: np.ndarray) -> Picture:
    """A point that lies outside the frame is drawn on its edge."""
    points = thinned(points, _POINTS)
    count = len(points)
    x, y, depth = seen_from_above(
        np.vstack([points, thinned(marked, _POINTS) if len(marked) else marked])
    )
    places = np.column_stack([x, -y])
    reach = np.abs(places[:count]).max().clip(_LEAST_REACH, _MOST_REACH)
    places /= np.maximum(np.abs(places).max(axis=1, keepdims=True), reach)
    dots = np.array([f"M{x:.0f} {y:.0f}h0" for x, y in SIDE * (0.5 + 0.46 * places)])
    is_far = depth[:count] > np.median(depth[:count])
    paths = dots[:count][is_far], dots[:count][~is_far], dots[count:]
    return Picture(row.label, row.prediction, *map("".join, paths))
