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
from .. import modelnet
from ..features import COLOUR, NORMAL, stacked, unnamed
from ..frames import Arrays, Frame
from ..parsing import parsing
from ..point_labels import as_labels
from ..stored import Stored, check_byte_count, coordinates_of, features_of
from .npy import Archive, read_array

# Of the adversarial sets that pointprobe writes. Only one with point labels needs the second.
SET_FORMAT_VERSION, POINT_SET_FORMAT_VERSION = 1, 2
_POINT_KEYS = ("points", "data", "test_pc", "xyz", "pos", "arr_0")
_POINT_LABEL_KEYS = ("point_labels", "pid", "seg", "label_seg", "segment", "labels", "label")
# Coordinates, perhaps followed by an intensity, normals, colours or a part label.
_MAX_COLUMNS = 16
_FEATURE_ARRAYS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("normal", "normals"), NORMAL),
    **dict.fromkeys(("rgb", "color", "colors", "colour", "colours"), COLOUR),
    **dict.fromkeys(("intensity", "intensities"), ("intensity",)),
    "features": (),
}


def read_arrays(path: Path, split: str, points_only: bool = False) -> Stored:
    if path.suffix.lower() == ".npy":
        return _from_arrays(path, {"points": read_array(path)}, "z", split, points_only)
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            return _from_arrays(path, Archive(archive), "z", split, points_only)
    with h5py.File(path) as file:
        datasets = {name: entry for name, entry in file.items() if isinstance(entry, h5py.Dataset)}
        # The field's HDF5 archives are y up, and do not say so.
        up = _texts(file.attrs.get("up", "y"))[0]
        return _from_arrays(path, datasets, up, split, points_only)


def holds_both_splits(path: Path) -> bool:
    """Whether it is one of IF-Defense's .npz files with training and test clouds."""
    if path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path):
        return False
    with parsing(path, "in the .npz format"), zipfile.ZipFile(path) as file:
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


def _columns(
    arrays: Mapping[str, Any], is_training: bool
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The coordinates [..., 3], and the columns that are stored with them."""
    keys = ("train_pc",) if is_training else _POINT_KEYS
    array = _first(arrays, *keys, *(arrays if len(arrays) == 1 else ()))
    if array is None and not set("xyz") <= {name.lower() for name in arrays}:
        raise InputError(f"it has no array named 'points' or 'data', only {list(arrays)}")
    if array is None:
        fields = {name: np.asarray(_first(arrays, name)) for name in arrays}
    elif array.dtype.names:
        records = array[()]
        fields = {name: records[name] for name in array.dtype.names}
    else:
        rows = _checked_rows(array)
        extra = range(3, rows.shape[-1])
        return rows[..., :3], dict(
            zip(unnamed(extra), (rows[..., at] for at in extra), strict=True)
        )
    # HDF5 lists its arrays by name, so their order says nothing.
    fields = dict(sorted(fields.items(), key=lambda field: field[0].lower() not in tuple("xyz")))
    rows = _checked_rows(coordinates_of(fields))
    return rows, {
        name: column
        for name, column in features_of(fields).items()
        if column.shape == rows.shape[:-1] and column.dtype.kind in "fiu"
    }


def _features(
    rows: np.ndarray, columns: dict[str, np.ndarray], arrays: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """``columns``, then those of any other arrays with one row a point."""
    columns = dict(columns)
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


def _from_arrays(
    path: Path, arrays: Mapping[str, Any], up: str, split: str, points_only: bool
) -> Stored:
    has_splits = "train_pc" in arrays and "test_pc" in arrays
    is_training = has_splits and split == "train"
    sizes = _first(arrays, "sizes") if "provenance" in arrays else None
    rows, columns = _columns(arrays, is_training)
    points = _by_cloud(rows, sizes)
    if points_only and "provenance" not in arrays:
        return Stored(points, ())
    columns = _features(rows, columns, arrays)
    features = stacked(list(columns.values()))

    def per_cloud(*keys: str) -> np.ndarray | None:
        values = _first(arrays, *keys)
        if values is None:
            return None
        if values.size == len(points):
            return np.array(_texts(values)) if values.dtype.kind in "OSU" else np.ravel(values)
        if values.shape in (rows.shape[:-1], (*rows.shape[:-1], 1)):  # Those of parts or points.
            return None
        raise InputError(f"it has {len(points)} clouds but {values.size} {keys[0]}")

    ids, names = per_cloud("ids", "id"), _first(arrays, "class_names")
    stem = f"{path.stem}:train" if is_training else path.stem
    positions = [f"{stem}:{index}" for index in range(len(points))]
    label_keys = ("train_label",) if is_training else ("labels", "label", "test_label")
    stored = Stored(
        points,
        _texts(ids) if ids is not None else positions if len(points) > 1 else [stem],
        _texts(arrays["up"])[0] if "up" in arrays else up,
        # Beside a single cloud, labels are usually those of its points.
        per_cloud(*label_keys) if rows.ndim == 3 or sizes is not None else None,
        None if names is None else tuple(_texts(names)),
        None if is_training else per_cloud("targets", "target_label"),
        features=None if features is None else _by_cloud(features, sizes),
        feature_names=tuple(columns),
    )
    stored = _with_point_labels(stored, arrays, rows.shape[:-1], sizes)
    if "provenance" in arrays:
        return _as_saved_set(stored, arrays)
    if "test_pc" in arrays:  # IF-Defense's sets: ModelNet40, y up.
        up = stored.up if "up" in arrays else "y"
        # Without training clouds, it may hold attacked ones, which must not be moved.
        frame = None if has_splits else Frame.identity(len(points), up)
        classes = stored.class_names or modelnet.CLASS_NAMES
        return replace(stored, up=up, class_names=classes, frame=frame)
    return stored


def _with_point_labels(
    stored: Stored, arrays: Mapping[str, Any], shape: tuple[int, ...], sizes: Any
) -> Stored:
    found = (_first(arrays, key) for key in _POINT_LABEL_KEYS if key in arrays)
    values = next((own for own in found if own.shape in (shape, (*shape, 1))), None)
    if values is None or shape[-1] == 1 or (labels := as_labels(values[()])) is None:
        return stored
    names = _first(arrays, "point_class_names", "part_names")
    if names is None and stored.labels is None and "provenance" not in arrays:
        names = stored.class_names
    return replace(
        stored,
        point_labels=(
            labels.reshape(-1, shape[-1])
            if sizes is None
            else np.split(labels, np.cumsum(sizes)[:-1])
        ),
        point_class_names=() if names is None else tuple(_texts(names)),
    )


def checked_provenance(provenance: dict[str, Any]) -> dict[str, Any]:
    if provenance["format_version"] not in (SET_FORMAT_VERSION, POINT_SET_FORMAT_VERSION):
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
