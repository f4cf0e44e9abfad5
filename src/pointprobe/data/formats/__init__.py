"""One file in, its clouds out."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..parsing import parsing
from ..stored import Stored, check_byte_count, check_point_count, is_finite
from . import arrays, meshes, pcd, raw, scans, text

HDF5_SUFFIXES = (".h5", ".hdf5")

_CLOUD_READERS: dict[str, Callable[[Path, bool], Stored]] = {
    **dict.fromkeys((".xyz", ".pts", ".asc", ".txt", ".csv", ".tsv"), text.read_text),
    **dict.fromkeys((".las", ".laz"), scans.read_las),
    ".e57": scans.read_e57,
    ".pcd": pcd.read_pcd,
    ".bin": raw.read_bin,
}
_SET_SUFFIXES = (*HDF5_SUFFIXES, ".npz", ".npy")
SUFFIXES = (*meshes.PARSERS, *_CLOUD_READERS, *_SET_SUFFIXES)
_LFS_POINTER = b"version https://git-lfs"


def read_file(
    path: Path, mesh_points: int = 1024, split: str = "test", points_only: bool = False
) -> Stored:
    """The clouds in a file, or those of ``split`` if it holds both.

    A mesh gives ``mesh_points`` points of its surface. With ``points_only``, a reader may save
    the work of reading anything else.
    """
    suffix = path.suffix.lower()
    with parsing(path, f"in the {suffix} format"), np.errstate(all="ignore"):
        if not path.is_file():
            raise InputError("it is a folder" if path.is_dir() else "there is no such file")
        if suffix not in SUFFIXES:
            raise InputError(f"the known formats are {' '.join(SUFFIXES)}")
        size = path.stat().st_size
        if size == 0:
            raise InputError("it is empty")
        check_byte_count(size)
        if size < 200 and path.read_bytes().startswith(_LFS_POINTER):
            raise InputError("it is only a Git LFS pointer; run 'git lfs pull'")
        if suffix in _CLOUD_READERS:
            stored = _CLOUD_READERS[suffix](path, points_only)
        elif suffix in _SET_SUFFIXES:
            stored = arrays.read_arrays(path, split, points_only)
        else:
            stored = meshes.read_mesh(path, mesh_points, points_only)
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
