"""Headerless .bin files of float32 rows: KITTI's, nuScenes', ScanObjectNN's and their like."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..features import COLOUR, NORMAL, unnamed
from ..label_sets import KITTI_CLASSES, kitti_labels
from ..stored import Stored, one_cloud

_WIDTHS = range(3, 13)
_USUAL_WIDTHS = (3, 4, 5)
_SCANOBJECTNN_WIDTH = 11
_SAMPLE_VALUES = 5040
_QUANTILES = (0.25, 0.5, 0.75)
_REMEDY = "reshape it to [points, values] and save it as .npy"


def read_bin(path: Path, points_only: bool = False) -> Stored:
    values = np.fromfile(path, "<f4")
    magnitudes = np.abs(values[:_SAMPLE_VALUES])
    if path.stat().st_size % 4 or (magnitudes > 1e12).any():
        raise InputError(f"it has no header, and is not a row of float32 values a point; {_REMEDY}")
    up, labels = "z", None if points_only else _kitti_labels(path, len(values))
    names: tuple[str, ...]
    if labels is not None:
        rows, names = values.reshape(-1, 4), ("intensity",)
    elif (
        len(values) > 1
        and len(values) == 1 + _SCANOBJECTNN_WIDTH * float(values[0])
        and values[0].is_integer()
    ):
        rows, names, up = values[1:].reshape(-1, _SCANOBJECTNN_WIDTH), (*NORMAL, *COLOUR), "y"
    elif path.name.lower().endswith(".pcd.bin") and _is_nuscenes(values):
        rows, names = values.reshape(-1, 5), ("intensity",)
    else:
        rows = values.reshape(-1, _row_width(values))
        names = ("intensity",) if rows.shape[1] == 4 else unnamed(range(3, rows.shape[1]))
    features = {} if points_only else dict(zip(names, rows.T[3:], strict=False))
    cloud = replace(one_cloud(path.stem, rows[:, :3], features), up=up)
    if labels is None:
        return cloud
    return replace(cloud, point_labels=labels[None], point_class_names=KITTI_CLASSES)


def _kitti_labels(path: Path, values: int) -> np.ndarray | None:
    """From a .label file beside the scan, or in SemanticKITTI's folder for those."""
    name = path.with_suffix(".label").name
    files = path.with_name(name), path.absolute().parent.parent / "labels" / name
    if (file := next(filter(Path.is_file, files), None)) is None:
        return None
    if file.stat().st_size != values:  # Four bytes a label, and four values a point.
        raise InputError(f"{file} does not hold one label for each of its points")
    return kitti_labels(np.fromfile(file, "<u4"))


def _is_nuscenes(values: np.ndarray) -> bool:
    """Five values a point, of which the last is the number of a laser."""
    rings = values[4:_SAMPLE_VALUES:5]
    return len(values) % 5 == 0 and bool((rings == rings.round()).all())


def _row_width(values: np.ndarray) -> int:
    """How many values a point has.

    At the right width the columns hold different things, and at a wrong one each holds the same
    mixture. Where the values do not show it, only the file's size can.
    """
    sample = np.nan_to_num(values[:_SAMPLE_VALUES])
    if len(values) % 6 == 0 and _has_normals(sample[: len(sample) // 6 * 6].reshape(-1, 6)):
        return 6
    bins = np.quantile(sample, _QUANTILES).searchsorted(sample)
    evidence = {width: _evidence(bins, width) for width in _WIDTHS}
    best = max(evidence.values())
    if best > 0:
        # A multiple of the right width tells the columns apart just as well.
        width = min(width for width in _WIDTHS if evidence[width] >= 0.8 * best)
        if len(values) % width:
            raise InputError(f"it has {width} values a point, but ends within one; it is cut short")
        return width
    fitting = [width for width in _USUAL_WIDTHS if len(values) % width == 0]
    if len(fitting) != 1:
        raise InputError(
            f"it has no header, and its values do not show how many belong to a point; {_REMEDY}"
        )
    return fitting[0]


def _has_normals(rows: np.ndarray) -> bool:
    is_unit = np.abs(np.linalg.norm(rows.reshape(-1, 2, 3), axis=2) - 1) < 1e-3
    return len(rows) > 2 and bool(is_unit[:, 1].all() and not is_unit[:, 0].all())


def _evidence(bins: np.ndarray, width: int) -> float:
    """How far the columns' histograms differ, by chi-square, beyond what chance would give."""
    size = len(_QUANTILES) + 1
    cells = np.arange(len(bins)) % width * size + bins
    counts = np.bincount(cells, minlength=width * size).reshape(width, size)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(bins)
    chi_square = (np.square(counts - expected) / np.maximum(expected, 1e-9)).sum()
    freedom = (width - 1) * (size - 1)
    return float(chi_square - freedom - 7 * (2 * freedom) ** 0.5)
