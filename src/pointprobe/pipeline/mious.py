"""From a segmenter's rows to mIoU by instance and by class, with bootstrap intervals."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

_RESAMPLES = 1000
_ENDS = ("", "_low", "_high")


def metric_of(table: pd.DataFrame) -> str:
    """The word with which a table's columns name its figure: "accuracy" or "miou"."""
    return "miou" if {"overlaps", "miou", "clean_miou"} & set(table) else "accuracy"


def as_text(counts: np.ndarray, names: Sequence[str]) -> str:
    """One cloud's ``overlaps`` [3, K] as a cell: right, labelled and predicted points by class."""
    found = {names[k]: counts[:, k].tolist() for k in np.flatnonzero(counts.any(axis=0)).tolist()}
    return json.dumps(found, separators=(",", ":"), ensure_ascii=False)


def _counts(cells: pd.Series) -> tuple[list[str], np.ndarray]:
    """The classes, and their overlaps [n, 3, K]."""
    clouds = [json.loads(cell) for cell in cells]
    names = list(dict.fromkeys(name for cloud in clouds for name in cloud))
    table = [[cloud.get(name, (0, 0, 0)) for name in names] for cloud in clouds]
    return names, np.array(table, float).reshape(len(clouds), -1, 3).swapaxes(1, 2)


def _pooled(counts: np.ndarray) -> np.ndarray:
    """The IoU [..., K] of summed overlaps [..., 3, K]; NaN for a class that is never labelled."""
    right, labelled, predicted = np.moveaxis(counts, -2, 0)
    return np.where(labelled > 0, right / np.maximum(labelled + predicted - right, 1), np.nan)


def _estimate(name: str, count: int, of: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
    """``of`` takes how often each cloud is counted [R, n], and gives a figure for each row.

    The interval holds 95% of the figures of resampled clouds. One cloud says nothing of others.
    """
    values: Any = (np.nan,) * 3
    if count:
        draws = np.random.RandomState(0).multinomial(count, [1 / count] * count, _RESAMPLES)
        ends = np.quantile(of(draws), (0.025, 0.975)) if count > 1 else (0.0, 1.0)
        values = of(np.ones((1, count)))[0], *ends
    return {name + end: float(value) for end, value in zip(_ENDS, values, strict=True)}


def mean(name: str, values: pd.Series) -> dict[str, Any]:
    """The mean of one value a cloud, with its interval; empty if none is known."""
    known = values.dropna().to_numpy(float)
    return _estimate(name, len(known), lambda weights: weights @ known / len(known))


def _mean_of_known(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, axis=1) / np.maximum(np.isfinite(values).sum(axis=1), 1)


def mious(rows: pd.DataFrame, version: str = "", name: str | None = None) -> dict[str, Any]:
    """Both means of the columns that begin with ``version``, under that or another ``name``.

    For objects, the class mIoU is the mean over their categories (Qi et al. 2017). For scenes, it
    is the mean over the classes of points, each counted over all clouds (Behley et al. 2019).
    """
    rows, name = rows.dropna(subset=f"{version}iou"), version if name is None else name
    ious = rows[f"{version}iou"].to_numpy(float)
    if rows["label"].notna().all():
        members = pd.get_dummies(rows["label"]).to_numpy(float)

        def by_class(weights: np.ndarray) -> np.ndarray:
            sizes = weights @ members
            return _mean_of_known((weights * ious) @ members / np.where(sizes > 0, sizes, np.nan))

    else:
        counts = _counts(rows[f"{version}overlaps"])[1]

        def by_class(weights: np.ndarray) -> np.ndarray:
            return _mean_of_known(_pooled(np.tensordot(weights, counts, 1)))

    return mean(f"{name}miou", rows[f"{version}iou"]) | _estimate(
        f"{name}class_miou", len(rows), by_class
    )


def class_ious(rows: pd.DataFrame, version: str = "") -> pd.Series:
    """The terms of the class mIoU, by the name of each category or class."""
    if rows["label"].notna().all():
        return rows.groupby("label", sort=False)[f"{version}iou"].mean()
    names, counts = _counts(rows[f"{version}overlaps"])
    return pd.Series(_pooled(counts.sum(axis=0)), names).dropna()
