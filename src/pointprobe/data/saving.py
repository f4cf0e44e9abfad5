"""Writing adversarial sets. Each records its transform, so reading it back renormalises nothing."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..errors import InputError
from ..files import atomic, check_unused
from ..geometry import Clouds
from .dataset import Dataset
from .features import COLOUR, with_normals_turned
from .formats import HDF5_SUFFIXES
from .formats.arrays import POINT_SET_FORMAT_VERSION, SET_FORMAT_VERSION
from .formats.meshes import PLY_RECORD
from .frames import Frame, rotation_to_z
from .layouts import CLASS_INDEX

_PLY_TYPES = {"double": "<f8", "float": "<f4", "uchar": "u1", "int": "<i4"}


def save_set(data: Dataset, path: Path | str, *, original: bool = True) -> None:
    """Write a set so that `load_data` gives it back unmoved. Nothing is overwritten.

    Args:
        data: The clouds [n, N, 3], with their labels, features and clean clouds.
        path: A new .npz or .h5 file, or else a new folder for PLY files by class.
        original: Write float64 in the axes and units of the files that the clouds came from.
            Otherwise .npz and .h5 hold the float32 clouds of the common frame.

    Example:
        >>> import pointprobe as pp
        >>> pp.save_set(pp.load_data("shapes", limit=2, points=64), "two.npz")
        >>> pp.load_data("two.npz").points.shape
        torch.Size([2, 64, 3])
    """
    path = Path(path)
    check_unused(path)
    suffix = path.suffix.lower()
    if suffix not in (".npz", *HDF5_SUFFIXES):
        if suffix not in ("", ".ply"):
            raise InputError(f"cannot write {path}: name an .npz or .h5 file, or a folder for PLY")
        _write_ply_folder(data, path)
        return
    arrays = _arrays(data, original)
    with atomic(path) as scratch, scratch.open("w+b") as output:
        if suffix == ".npz":
            np.savez(output, **arrays)
            return
        with h5py.File(output, "w") as file:
            for name, array in arrays.items():
                file[name] = np.char.encode(array) if array.dtype.kind == "U" else array


def file_name(text: str) -> str:
    """``text`` with whatever is unsafe in a file name replaced."""
    return re.sub(r"[^\w.=+-]+", "_", text).strip("._")[:100] or "unnamed"


def _frame_and_provenance(data: Dataset) -> tuple[Frame, dict[str, Any]]:
    provenance: dict[str, Any] = {"format_version": SET_FORMAT_VERSION, "synthetic": data.synthetic}
    provenance |= data.provenance or {}
    if data.point_labels is not None:
        provenance |= {"format_version": POINT_SET_FORMAT_VERSION, "goal": data.goal}
    return data.frame or Frame.identity(len(data)), provenance


def _arrays(data: Dataset, original: bool) -> dict[str, Any]:
    frame, provenance = _frame_and_provenance(data)

    def coordinates(clouds: Clouds | None) -> Any:
        if clouds is None:
            return None
        return frame.leave(clouds) if original else [cloud.numpy(force=True) for cloud in clouds]

    up = frame.up if original else "z"
    points, sizes = _packed(coordinates(data.points))
    clean, clean_sizes = _packed(coordinates(data.clean))
    arrays = {
        "points": points,
        "sizes": sizes,
        "clean": clean,
        "clean_sizes": clean_sizes,
        "features": _packed(_turned_back(data.features, data.feature_names, up))[0],
        "clean_features": _packed(_turned_back(data.clean_features, data.feature_names, up))[0],
        "feature_names": data.feature_names or None,
        "labels": data.labels,
        "targets": data.targets,
        "point_labels": _packed(_point_labels(data))[0],
        "point_class_names": data.point_class_names or None,
        "ids": data.ids,
        "class_names": data.class_names or None,
        "coordinates": "original" if original else "common",
        "up": frame.up,
        "centres": frame.centres,
        "scales": frame.scales,
        "provenance": json.dumps(provenance),
    }
    return {name: np.asarray(value) for name, value in arrays.items() if value is not None}


def _point_labels(data: Dataset) -> list[np.ndarray] | None:
    labels = data.point_labels
    return None if labels is None else [own.numpy().astype(np.int32) for own in labels]


def _packed(arrays: list[np.ndarray] | None) -> tuple[np.ndarray | None, list[int] | None]:
    """One array, and the sizes by which to split it if they differ."""
    if arrays is None:
        return None, None
    sizes = [len(array) for array in arrays]
    return (np.stack(arrays), None) if len(set(sizes)) == 1 else (np.concatenate(arrays), sizes)


def _turned_back(features: Clouds | None, names: Sequence[str], up: str) -> list[np.ndarray] | None:
    if features is None:
        return None
    rotation = rotation_to_z(up).T
    return [with_normals_turned(rows.numpy(force=True), names, rotation) for rows in features]


def _class_folders(data: Dataset) -> dict[int, str]:
    """A folder for each label in use. They differ even where file names ignore case."""
    folders: dict[int, str] = {}
    taken = set()
    for label in [] if data.labels is None else data.labels.unique().tolist():
        name = file_name(data.class_names[label]) if data.class_names else str(label)
        while name.casefold() in taken:
            name += f"-{label}"
        taken.add(name.casefold())
        folders[label] = name
    return folders


def _write_ply_folder(data: Dataset, folder: Path) -> None:
    frame, provenance = _frame_and_provenance(data)
    features = _turned_back(data.features, data.feature_names, frame.up)
    subfolders, labels = _class_folders(data), _point_labels(data)
    for index, cloud in enumerate(frame.leave(data.points)):
        record = {
            "id": data.ids[index],
            "up": frame.up,
            "centre": frame.centres[index].tolist(),
            "scale": frame.scales[index].item(),
            "provenance": provenance,
        }
        if labels:
            record["point_class_names"] = data.point_class_names
        columns = (
            {}
            if features is None
            else dict(zip(data.feature_names, features[index].T, strict=True))
        )
        subfolder = folder if data.labels is None else folder / subfolders[int(data.labels[index])]
        with atomic(subfolder / f"{index:05}_{file_name(data.ids[index])}.ply") as scratch:
            scratch.write_bytes(
                _ply_bytes(cloud, columns, labels[index] if labels else None, record)
            )
    if subfolders:
        numbers = {name: label for label, name in subfolders.items()}
        with atomic(folder / CLASS_INDEX) as scratch:
            scratch.write_text(json.dumps({"class_names": data.class_names, "folders": numbers}))


def _ply_bytes(
    cloud: np.ndarray,
    features: dict[str, np.ndarray],
    labels: np.ndarray | None,
    record: dict[str, Any],
) -> bytes:
    properties = [("double", axis) for axis in "xyz"]
    for name, column in features.items():
        # Viewers show colours only if they are bytes.
        is_byte = name in COLOUR and np.isin(column, np.arange(256)).all()
        word = re.sub(r"\W", "_", name, flags=re.ASCII) or "_"
        while word in (taken for _, taken in properties):
            word += "_"
        properties.append(("uchar" if is_byte else "float", word))
    if features:
        record = record | {"feature_names": list(features)}
    columns = [*cloud.T, *features.values()]
    if labels is not None:
        properties.append(("int", "label"))
        columns.append(labels)
    header = [
        "ply",
        "format binary_little_endian 1.0",
        PLY_RECORD + json.dumps(record),
        f"element vertex {len(cloud)}",
        *(f"property {kind} {name}" for kind, name in properties),
        "end_header\n",
    ]
    layout = np.dtype([(name, _PLY_TYPES[kind]) for kind, name in properties])
    rows = np.rec.fromarrays(columns, dtype=layout)
    return "\n".join(header).encode() + rows.tobytes()
