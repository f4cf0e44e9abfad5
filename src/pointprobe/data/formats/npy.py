"""NumPy's files, with each header checked before its array is read. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ...errors import InputError
from ..stored import check_byte_count, cut_short


def read_array(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        shape, is_fortran, kind = _checked_header(file, path.stat().st_size)
        values = np.fromfile(file, kind, math.prod(shape))
    return values.reshape(shape, order="F" if is_fortran else "C")


class Archive(Mapping[str, np.ndarray]):
    """The arrays of an .npz file, each read when it is asked for."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        self._members = {
            member.filename.removesuffix(".npy"): member
            for member in file.infolist()
            if member.filename.endswith(".npy")
        }
        check_byte_count(sum(member.file_size for member in self._members.values()))

    def __getitem__(self, name: str) -> np.ndarray:
        with self._file.open(self._members[name]) as file:
            _checked_header(file, self._members[name].file_size)
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def _checked_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, kind = read_header(file)
    if kind.hasobject:
        raise InputError(
            "it holds pickled objects, which could run code; save arrays of numbers or of str"
        )
    if math.prod(shape) * kind.itemsize > size - file.tell():
        raise cut_short(math.prod(shape), "values")
    return shape, is_fortran, kind
