"""One file in, its clouds out."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...files import reading
from ..stored import Stored, check_byte_count, check_point_count, is_finite
from . import arrays, meshes, scans, text

HDF5_SUFFIXES = (".h5", ".hdf5")
MESH_SUFFIXES = (".off", ".ply", ".obj", ".stl")

_CLOUD_READERS: dict[str, Callable[[Path], Stored]] = {
    **dict.fromkeys((".las", ".laz"), scans.read_las),
    ".pcd": scans.read_pcd,
    ".bin": scans.read_kitti,
}
_SET_READERS: dict[str, Callable[[Path, str], Stored]] = {
    **dict.fromkeys(HDF5_SUFFIXES, arrays.read_hdf5),
    ".npz": arrays.read_npz,
    ".npy": arrays.read_npy,
}
_TEXT_SUFFIXES = (".xyz", ".pts", ".txt", ".csv", ".tsv")
SUFFIXES = (*MESH_SUFFIXES, *_TEXT_SUFFIXES, *_CLOUD_READERS, *_SET_READERS)


def read_file(
    path: Path, mesh_points: int = 1024, split: str = "test", points_only: bool = False
) -> Stored:
    """The clouds in a file, or those of ``split`` if it holds both.

    A mesh gives ``mesh_points`` points of its surface. With ``points_only``, a reader may save
    the work of reading anything else.
    """
    suffix = path.suffix.lower()
    with reading(path):
        if not path.is_file():
            raise InputError("it is a folder" if path.is_dir() else "there is no such file")
        if suffix not in SUFFIXES:
            raise InputError(f"the known formats are {' '.join(SUFFIXES)}")
        size = path.stat().st_size
        if size == 0:
            raise InputError("it is empty")
        check_byte_count(size)
        if suffix in _CLOUD_READERS:
            stored = _CLOUD_READERS[suffix](path)
        elif suffix in _SET_READERS:
            stored = _SET_READERS[suffix](path, split)
        elif suffix in _TEXT_SUFFIXES:
            stored = text.read_text(path, points_only)
        else:
            stored = meshes.read_mesh(path, mesh_points)
        _check_points(stored)
    return stored


def _check_points(stored: Stored) -> None:
    # The clouds of one array are all as long as its first.
    sizes = list(
        map(len, stored.points[:1] if isinstance(stored.points, np.ndarray) else stored.points)
    )
    if not sizes or min(sizes) == 0:
        raise InputError("it holds no points")
    check_point_count(max(sizes))
    if isinstance(stored.points, np.ndarray) and is_finite(stored.points):
        return
    for index, cloud in enumerate(stored.points):
        if not is_finite(cloud):
            raise InputError(f"cloud {index} contains NaN or infinity")
