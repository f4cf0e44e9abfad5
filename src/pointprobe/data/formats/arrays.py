"""Files that hold named arrays: HDF5, .npz and .npy."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError
from ...files import reading
from .. import modelnet
from ..features import COLOUR, NORMAL, stacked, unnamed
from ..frames import Arrays, Frame
from ..stored import Stored, check_byte_count

# Of the adversarial sets that pointprobe writes.
SET_FORMAT_VERSION = 1
_POINT_KEYS = ("points", "data", "test_pc", "arr_0")
# Coordinates, perhaps followed by an intensity, normals, colours or a part label.
_MAX_COLUMNS = 16
_FEATURE_ARRAYS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("normal", "normals"), NORMAL),
    **dict.fromkeys(("rgb", "color", "colors", "colour", "colours"), COLOUR),
    **dict.fromkeys(("intensity", "intensities"), ("intensity",)),
    "features": (),
}


def read_hdf5(path: Path, split: str) -> Stored:
    with h5py.File(path) as file:
        # The field's HDF5 archives are y up, and do not say so.
        return _from_arrays(path, file, _texts(file.attrs.get("up", "y"))[0], split)


def read_npz(path: Path, split: str) -> Stored:
    with np.load(path, allow_pickle=False) as file:
        check_byte_count(sum(member.file_size for member in file.zip.infolist()))
        return _from_arrays(path, file, "z", split)


def read_npy(path: Path, split: str) -> Stored:
    return _from_arrays(path, {"points": np.load(path, allow_pickle=False)}, "z", split)


def holds_both_splits(path: Path) -> bool:
    """Whether it is one of IF-Defense's .npz files with training and test clouds."""
    if path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path):
        return False
    with reading(path), zipfile.ZipFile(path) as file:
        return {"train_pc.npy", "test_pc.npy"} <= set(file.namelist())


def _texts(values: Any) -> list[str]:
    return [v.decode() if isinstance(v, bytes) else str(v) for v in np.ravel(values).tolist()]


def _first(arrays: Mapping[str, Any], *keys: str) -> Any:
    array = next((arrays[key] for key in keys if key in arrays), None)
    if array is not None:
        check_byte_count(array.nbytes)
    return array


def _checked_rows(array: Any) -> np.ndarray:
    if (
        array.ndim not in (2, 3)
        or not 3 <= array.shape[-1] <= _MAX_COLUMNS
        or array.dtype.kind not in "fiu"
    ):
        raise InputError(
            f"it holds {array.dtype} of shape {list(array.shape)}; "
            "expected numbers of shape [points, 3] or [clouds, points, 3]"
        )
    return array[()]


def _by_cloud(rows: np.ndarray, sizes: Any) -> Arrays:
    rows = np.require(rows, requirements=["C", "W", "E"])
    if sizes is not None:
        return np.split(rows, np.cumsum(sizes)[:-1])
    return rows if rows.ndim == 3 else rows[None]


def _features(rows: np.ndarray, arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The columns after x, y and z, then those of any arrays with one row a point."""
    extra = range(3, rows.shape[-1])
    columns = {name: rows[..., at] for name, at in zip(unnamed(extra), extra, strict=True)}
    for key in arrays:
        if key not in _FEATURE_ARRAYS:
            continue
        array = np.asarray(_first(arrays, key))
        if array.shape == rows.shape[:-1]:
            array = array[..., None]
        if array.shape[:-1] != rows.shape[:-1] or array.dtype.kind not in "fiu":
            continue
        names = _FEATURE_ARRAYS[key]
        if key == "features":
            start = 3 + len(columns)
            names = unnamed(range(start, start + array.shape[-1]))
            names = tuple(_texts(arrays.get("feature_names", names)))
        columns |= dict(zip(names, np.moveaxis(array, -1, 0), strict=False))
    return columns


def _from_arrays(path: Path, arrays: Mapping[str, Any], up: str, split: str) -> Stored:
    has_splits = "train_pc" in arrays and "test_pc" in arrays
    is_training = has_splits and split == "train"
    keys = ("train_pc",) if is_training else _POINT_KEYS
    array = _first(arrays, *keys, *(arrays if len(arrays) == 1 else ()))
    if array is None:
        raise InputError(f"it has no array named 'points' or 'data', only {list(arrays)}")
    sizes = _first(arrays, "sizes") if "provenance" in arrays else None
    rows = _checked_rows(array)
    points, columns = _by_cloud(rows[..., :3], sizes), _features(rows, arrays)
    features = stacked(list(columns.values()))

    def per_cloud(*keys: str) -> np.ndarray | None:
        values = _first(arrays, *keys)
        if values is not None and values.size != len(points):
            raise InputError(f"it has {len(points)} clouds but {values.size} {keys[0]}")
        return None if values is None else np.ravel(values)

    ids, names = per_cloud("ids", "id"), _first(arrays, "class_names")
    stem = f"{path.stem}:train" if is_training else path.stem
    positions = [f"{stem}:{index}" for index in range(len(points))]
    label_keys = ("train_label",) if is_training else ("labels", "label", "test_label")
    stored = Stored(
        points,
        _texts(ids) if ids is not None else positions if len(points) > 1 else [stem],
        _texts(arrays["up"])[0] if "up" in arrays else up,
        # Beside a single cloud, labels are usually those of its points.
        per_cloud(*label_keys) if array.ndim == 3 or sizes is not None else None,
        None if names is None else tuple(_texts(names)),
        None if is_training else per_cloud("targets", "target_label"),
        features=None if features is None else _by_cloud(features, sizes),
        feature_names=tuple(columns),
    )
    if "provenance" in arrays:
        return _as_saved_set(stored, arrays)
    if "test_pc" in arrays:  # IF-Defense's sets: ModelNet40, y up.
        up = stored.up if "up" in arrays else "y"
        # Without training clouds, it may hold attacked ones, which must not be moved.
        frame = None if has_splits else Frame.identity(len(points), up)
        classes = stored.class_names or modelnet.CLASS_NAMES
        return replace(stored, up=up, class_names=classes, frame=frame)
    return stored


def checked_provenance(provenance: dict[str, Any]) -> dict[str, Any]:
    if provenance["format_version"] != SET_FORMAT_VERSION:
        raise InputError(
            f"its format, version {provenance['format_version']}, needs a newer pointprobe"
        )
    return provenance


def _as_saved_set(stored: Stored, arrays: Mapping[str, Any]) -> Stored:
    provenance = checked_provenance(json.loads(_texts(arrays["provenance"])[0]))
    clean, clean_features = _first(arrays, "clean"), _first(arrays, "clean_features")
    sizes = _first(arrays, "clean_sizes")
    return replace(
        stored,
        frame=Frame(stored.up, arrays["centres"][()], arrays["scales"][()]),
        in_frame=_texts(arrays["coordinates"]) == ["common"],
        clean=None if clean is None else _by_cloud(_checked_rows(clean), sizes),
        clean_features=None if clean_features is None else _by_cloud(clean_features[()], sizes),
        feature_names=tuple(_texts(arrays.get("feature_names", ()))),
        provenance=provenance,
    )
