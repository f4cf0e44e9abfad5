"""Writing adversarial sets. Each records its transform, so reading it back renormalises nothing."""

import json
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..errors import InputError
from ..files import atomic, check_unused
from ..geometry import Clouds
from .dataset import Dataset
from .formats import HDF5_SUFFIXES
from .formats.arrays import SET_FORMAT_VERSION
from .formats.meshes import PLY_RECORD
from .frames import Frame


def save_set(data: Dataset, path: Path | str, *, original: bool = True) -> None:
    """Write a new .npz or .h5 file, or for any other name a new folder of PLY files by class.

    With ``original``, clouds are in the axes and units of the files they came from, as float64.
    Otherwise they are the float32 clouds of the common frame.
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
    provenance = {"format_version": SET_FORMAT_VERSION, "synthetic": data.synthetic}
    return data.frame or Frame.identity(len(data)), provenance | (data.provenance or {})


def _arrays(data: Dataset, original: bool) -> dict[str, Any]:
    frame, provenance = _frame_and_provenance(data)

    def packed(clouds: Clouds | None) -> tuple[Any, Any]:
        if clouds is None:
            return None, None
        arrays = frame.leave(clouds) if original else [cloud.numpy(force=True) for cloud in clouds]
        sizes = [len(array) for array in arrays]
        return (np.stack(arrays), None) if len(set(sizes)) == 1 else (np.concatenate(arrays), sizes)

    (points, sizes), (clean, clean_sizes) = packed(data.points), packed(data.clean)
    arrays = {
        "points": points,
        "sizes": sizes,
        "clean": clean,
        "clean_sizes": clean_sizes,
        "labels": data.labels,
        "targets": data.targets,
        "ids": data.ids,
        "class_names": data.class_names or None,
        "coordinates": "original" if original else "common",
        "up": frame.up,
        "centres": frame.centres,
        "scales": frame.scales,
        "provenance": json.dumps(provenance),
    }
    return {name: np.asarray(value) for name, value in arrays.items() if value is not None}


def _write_ply_folder(data: Dataset, folder: Path) -> None:
    frame, provenance = _frame_and_provenance(data)
    for index, cloud in enumerate(frame.leave(data.points)):
        record = {
            "id": data.ids[index],
            "up": frame.up,
            "centre": frame.centres[index].tolist(),
            "scale": frame.scales[index].item(),
            "provenance": provenance,
        }
        header = [
            "ply",
            "format binary_little_endian 1.0",
            PLY_RECORD + json.dumps(record),
            f"element vertex {len(cloud)}",
            *(f"property double {axis}" for axis in "xyz"),
            "end_header\n",
        ]
        subfolder = folder
        if data.labels is not None:
            label = int(data.labels[index])
            subfolder /= file_name(data.class_names[label]) if data.class_names else str(label)
        with atomic(subfolder / f"{index:05}_{file_name(data.ids[index])}.ply") as scratch:
            scratch.write_bytes("\n".join(header).encode() + cloud.astype("<f8").tobytes())
