"""Files that hold named arrays: HDF5, .npz and .npy."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError
from .. import modelnet
from ..frames import Arrays, Frame
from ..stored import Stored, check_byte_count

# Of the adversarial sets that pointprobe writes.
SET_FORMAT_VERSION = 1
_POINT_KEYS = ("points", "data", "test_pc", "arr_0")
# Coordinates, perhaps followed by an intensity, normals, colours or a part label.
_MAX_COLUMNS = 16


def read_hdf5(path: Path) -> Stored:
    with h5py.File(path) as file:
        # The field's HDF5 archives are y up, and do not say so.
        return _from_arrays(path, file, _texts(file.attrs.get("up", "y"))[0])


def read_npz(path: Path) -> Stored:
    with np.load(path, allow_pickle=False) as file:
        check_byte_count(sum(member.file_size for member in file.zip.infolist()))
        return _from_arrays(path, file, "z")


def read_npy(path: Path) -> Stored:
    return _from_arrays(path, {"points": np.load(path, allow_pickle=False)}, "z")


def _texts(values: Any) -> list[str]:
    return [v.decode() if isinstance(v, bytes) else str(v) for v in np.ravel(values).tolist()]


def _first(arrays: Mapping[str, Any], *keys: str) -> Any:
    array = next((arrays[key] for key in keys if key in arrays), None)
    if array is not None:
        check_byte_count(array.nbytes)
    return array


def _clouds(array: Any, sizes: Any) -> Arrays:
    if (
        array.ndim not in (2, 3)
        or not 3 <= array.shape[-1] <= _MAX_COLUMNS
        or array.dtype.kind not in "fiu"
    ):
        raise InputError(
            f"it holds {array.dtype} of shape {list(array.shape)}; "
            "expected numbers of shape [points, 3] or [clouds, points, 3]"
        )
    points = np.require(array[()][..., :3], requirements=["C", "W", "E"])
    if sizes is not None:
        return np.split(points, np.cumsum(sizes)[:-1])
    return points if points.ndim == 3 else points[None]


def _from_arrays(path: Path, arrays: Mapping[str, Any], up: str) -> Stored:
    array = _first(arrays, *_POINT_KEYS, *(arrays if len(arrays) == 1 else ()))
    if array is None:
        raise InputError(f"it has no array named 'points' or 'data', only {list(arrays)}")
    sizes = _first(arrays, "sizes") if "provenance" in arrays else None
    points = _clouds(array, sizes)

    def per_cloud(*keys: str) -> np.ndarray | None:
        values = _first(arrays, *keys)
        if values is not None and values.size != len(points):
            raise InputError(f"it has {len(points)} clouds but {values.size} {keys[0]}")
        return None if values is None else np.ravel(values)

    ids, names = per_cloud("ids", "id"), _first(arrays, "class_names")
    stem = path.stem
    positions = [f"{stem}:{index}" for index in range(len(points))]
    stored = Stored(
        points,
        _texts(ids) if ids is not None else positions if len(points) > 1 else [stem],
        _texts(arrays["up"])[0] if "up" in arrays else up,
        # Beside a single cloud, labels are usually those of its points.
        per_cloud("labels", "label", "test_label")
        if array.ndim == 3 or sizes is not None
        else None,
        None if names is None else tuple(_texts(names)),
        per_cloud("targets", "target_label"),
    )
    if "provenance" in arrays:
        return _as_saved_set(stored, arrays)
    if "test_pc" in arrays:  # IF-Defense's sets: ModelNet40, y up, and perhaps already attacked.
        frame = Frame.identity(len(points), "y")
        return replace(stored, up="y", class_names=modelnet.CLASS_NAMES, frame=frame)
    return stored


def checked_provenance(provenance: dict[str, Any]) -> dict[str, Any]:
    if provenance["format_version"] != SET_FORMAT_VERSION:
        raise InputError(
            f"its format, version {provenance['format_version']}, needs a newer pointprobe"
        )
    return provenance


def _as_saved_set(stored: Stored, arrays: Mapping[str, Any]) -> Stored:
    provenance = checked_provenance(json.loads(_texts(arrays["provenance"])[0]))
    clean = _first(arrays, "clean")
    return replace(
        stored,
        frame=Frame(stored.up, arrays["centres"][()], arrays["scales"][()]),
        in_frame=_texts(arrays["coordinates"]) == ["common"],
        clean=None if clean is None else _clouds(clean, _first(arrays, "clean_sizes")),
        provenance=provenance,
    )
