"""Scanners' formats: PCD, LAS and KITTI's .bin. Their libraries are imported on first use."""

import re
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..features import COLOUR, feature_name, is_usual
from ..stored import Stored, check_point_count, from_fields, one_cloud


def read_kitti(path: Path) -> Stored:
    if path.stat().st_size % 16:
        raise InputError("a KITTI .bin file has four float32 values a point, and this does not")
    rows = np.fromfile(path, "<f4").reshape(-1, 4)
    return one_cloud(path.stem, rows[:, :3], {"intensity": rows[:, 3]})


def read_las(path: Path) -> Stored:
    import laspy

    with laspy.open(path) as file:
        claimed = file.header.point_count
        check_point_count(claimed)
        records = file.read()
    points = _whole(np.stack([records.x, records.y, records.z], axis=1), claimed)
    names = {feature_name(field): field for field in records.point_format.dimension_names}
    features = {str(name): np.asarray(records[at]) for name, at in names.items() if is_usual(name)}
    return one_cloud(path.stem, points, features)


def read_pcd(path: Path) -> Stored:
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
    records = _whole(np.atleast_1d(PointCloud.from_path(path).pc_data), int(claimed[1]))
    fields = {}
    for name in records.dtype.names or ():
        if name in ("rgb", "rgba"):
            packed = records[name].view(np.uint32)
            fields |= {colour: packed >> 8 * (2 - at) & 255 for at, colour in enumerate(COLOUR)}
        elif not name.startswith(("_", "#")):
            fields[name] = records[name]
    return from_fields(path.stem, fields)


def _whole(points: np.ndarray, claimed: int) -> np.ndarray:
    if len(points) != claimed:
        raise InputError(f"its header claims {claimed:,} points, but it holds {len(points):,}")
    return points
