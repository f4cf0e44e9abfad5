"""For each threat, a cloud that failed, ready to be drawn."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...data.drawing import seen_from_above, thinned
from ...data.point_labels import IGNORED
from ...pipeline.corrupting import failures
from ...pipeline.manifest import Evaluator, SetEntry
from ...pipeline.rates import broken_within, is_spoilt
from ...pipeline.results import Results, rows_of
from ...pipeline.threats import damage_of
from .content import Threat

_POINTS = 1024
# A picture is this many units wide, and spans this far from the centre in the common frame.
SIDE, _LEAST_REACH, _MOST_REACH = 200, 0.6, 1.6


class Picture(NamedTuple):
    label: str
    prediction: str
    # SVG paths: the far points, the near ones, and those that are added, dropped or mislabelled.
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
            cloud = results.corrupted_failures[row.corruption]
            is_wrong = cloud[:, 3:].any(axis=1)
            yield _picture(row, cloud[~is_wrong, :3], cloud[is_wrong, :3])


def _attacked(results: Results, key: str, model: Evaluator, shown: set[str]) -> Iterator[Picture]:
    for entry, read in results.sets.readers.items():
        if (budget := _budget_in(results, entry, key)) is None:
            continue
        rows = rows_of(results.clouds, entry, model).reset_index(drop=True)
        if rows.empty or entry.opponent.is_defended:
            continue
        if results.manifest.segmentation:
            if entry.budget == budget and entry.opponent == model:
                yield from _mislabelled(
                    results, entry, _unshown_first(rows[is_spoilt(rows)], shown)
                )
            continue
        rows = rows[rows["clean_correct"] & broken_within(rows, budget, with_controls=False)]
        for row in _unshown_first(rows, shown).itertuples():
            attacked = read()
            assert attacked.clean is not None
            yield _picture(row, *_changes(attacked.clean[row.Index], attacked.points[row.Index]))


def _mislabelled(results: Results, entry: SetEntry, rows: pd.DataFrame) -> Iterator[Picture]:
    for row in rows.itertuples() if entry.key in results.predictions else ():
        attacked = results.sets[entry.key].select([row.Index])
        assert attacked.point_labels is not None
        cloud, labels = attacked.points[0].numpy(force=True), attacked.point_labels[0].numpy()
        predicted = results.predictions[entry.key][row.Index].attacked
        is_wrong = (labels != IGNORED) & (labels != predicted)
        yield _picture(row, cloud[~is_wrong], cloud[is_wrong])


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
    label, answer, segments = row.label, getattr(row, "prediction", ""), hasattr(row, "overlaps")
    if segments:  # Right and wrong points are thinned alike.
        label, answer = row.id if pd.isna(label) else label, f"IoU\N{NO-BREAK SPACE}{row.iou:.0%}"
        every = -(-(len(points) + len(marked)) // _POINTS)
        points, marked = points[::every] if len(points) else marked[:1], marked[::every]
    points = thinned(points, _POINTS)
    count = len(points)
    x, y, depth = seen_from_above(
        np.vstack([points, thinned(marked, _POINTS) if len(marked) else marked])
    )
    places = np.column_stack([x, -y])
    reach = np.abs(places if segments else places[:count]).max().clip(_LEAST_REACH, _MOST_REACH)
    places /= np.maximum(np.abs(places).max(axis=1, keepdims=True), reach)
    dots = np.array([f"M{x:.0f} {y:.0f}h0" for x, y in SIDE * (0.5 + 0.46 * places)])
    is_far = depth[:count] > np.median(depth[:count])
    paths = dots[:count][is_far], dots[:count][~is_far], dots[count:]
    return Picture(label, answer, *map("".join, paths))
