"""Survey scanners' formats: LAS, LAZ and E57. Their libraries are imported on first use."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..features import feature_name, is_usual
from ..label_sets import las_names
from ..point_labels import IGNORED
from ..stored import Stored, check_point_count, cut_short, from_fields

_E57_FIELDS = {
    **{f"cartesian{axis.upper()}": axis for axis in "xyz"},
    **{name: name for name in ("intensity", "colorRed", "colorGreen", "colorBlue")},
}


def read_las(path: Path, points_only: bool = False) -> Stored:
    import laspy

    with laspy.open(path) as file:
        header = file.header
        check_point_count(header.point_count)
        size = header.offset_to_point_data + header.point_count * header.point_format.size
        if not header.are_points_compressed and size > path.stat().st_size:
            raise cut_short(header.point_count, "points")
        records = file.read()
    names = [name for name in header.point_format.dimension_names if is_usual(feature_name(name))]
    fields = {name: np.asarray(records[name]) for name in (*"xyz", *names)}
    cloud = from_fields(path.stem, fields, points_only)
    if points_only or not (codes := np.asarray(records["classification"], np.int64)).any():
        return cloud
    labels = np.where(codes == 0, IGNORED, codes)  # 0 is for points that were never classified.
    return replace(cloud, point_labels=labels[None], point_class_names=las_names(codes.max()))


def read_e57(path: Path, points_only: bool = False) -> Stored:
    """All of its scans as one cloud, each where its pose puts it."""
    try:
        import pye57
    except ImportError as error:
        raise InputError('E57 needs an extra: pip install "pointprobe[e57]"') from error

    with pye57.E57(str(path)) as file:
        counts = [file.get_header(index).point_count for index in range(file.scan_count)]
        check_point_count(sum(counts))
        scans = [
            file.read_scan(index, intensity=True, colors=True, ignore_missing_fields=True)
            for index in np.flatnonzero(counts).tolist()
        ]
    if not scans:
        raise InputError("it holds no points")
    fields = {
        name: np.concatenate([scan[key] for scan in scans])
        for key, name in _E57_FIELDS.items()
        if all(key in scan for scan in scans)
    }
    return from_fields(path.stem, fields, points_only)
