"""Scanners' formats: PCD, LAS and KITTI's .bin. Their libraries are imported on first use."""

import re
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from ...errors import InputError
from ..stored import check_point_count, is_finite


def read_kitti(path: Path) -> np.ndarray:
    if path.stat().st_size % 16:
        raise InputError("a KITTI .bin file has four float32 values a point, and this does not")
    return np.fromfile(path, "<f4").reshape(-1, 4)[:, :3]


def read_las(path: Path) -> np.ndarray:
    import laspy

    with laspy.open(path) as file:
        claimed = file.header.point_count
        check_point_count(claimed)
        records = file.read()
    return _whole(np.stack([records.x, records.y, records.z], axis=1), claimed)


def read_pcd(path: Path) -> np.ndarray:
    from pypcd4 import PointCloud

    with path.open("rb") as file:
        header = file.read(4096).decode("latin-1")
    version, claimed = (
        re.search(rf"^{key} +(\S+)", header, re.MULTILINE) for key in ("VERSION", "POINTS")
    )
    if version and version[1].lstrip("0") != ".7":
        raise InputError(f"it is PCD version {version[1]}; save it as version .7")
    if not claimed:
        raise InputError("it has no PCD header")
    check_point_count(int(claimed[1]))
    records = np.atleast_1d(PointCloud.from_path(path).pc_data)[["x", "y", "z"]]
    points = _whole(
        np.require(structured_to_unstructured(records), requirements="W"), int(claimed[1])
    )
    # An organised cloud marks pixels without a return by NaN.
    return points if is_finite(points) else points[~np.isnan(points).any(axis=1)]


def _whole(points: np.ndarray, claimed: int) -> np.ndarray:
    if len(points) != claimed:
        raise InputError(f"its header claims {claimed:,} points, but it holds {len(points):,}")
    return points
