"""PCL's PCD files, of any version: text, binary and compressed."""

import math
import struct
from pathlib import Path
from typing import BinaryIO

import lzf
import numpy as np

from ...errors import InputError
from ..features import COLOUR
from ..stored import Stored, check_point_count, cut_short, from_fields
from .numbers import number_rows

_KINDS = {"F": "f", "I": "i", "U": "u"}
_PACKED_COLOURS = ("rgb", "rgba")
_MAX_HEADER_LINES = 1000

# A field's name, its type, and how many values of it a point has.
Field = tuple[str, np.dtype, int]


def read_pcd(path: Path, points_only: bool = False) -> Stored:
    with path.open("rb") as file:
        header = _read_header(file)
        fields, count = _fields(header), _point_count(header)
        body = file.read()
    readers = {"ascii": _from_text, "binary": _from_rows, "binary_compressed": _from_compressed}
    encoding = " ".join(header["DATA"]).lower()
    if encoding not in readers:
        raise InputError(f"its DATA is {encoding!r}, not one of {', '.join(readers)}")
    columns: dict[str, np.ndarray] = {}
    for (name, _, width), values in zip(
        fields, readers[encoding](body, fields, count), strict=True
    ):
        if name in _PACKED_COLOURS and values.itemsize == 4 and not points_only:
            packed = values[:, 0].view("<u4")
            columns |= {colour: packed >> 8 * (2 - at) & 255 for at, colour in enumerate(COLOUR)}
        elif width == 1:
            columns[name] = values[:, 0]
        elif name != "_":
            columns |= {f"{name} {at + 1}": values[:, at] for at in range(width)}
    return from_fields(path.stem, columns, points_only)


def _read_header(file: BinaryIO) -> dict[str, list[str]]:
    header = {}
    for _ in range(_MAX_HEADER_LINES):
        words = file.readline(2**16).decode("utf-8-sig", "replace").split()
        if words:
            header[words[0].upper()] = words[1:]
        if "DATA" in header:
            return header
    raise InputError("it has no PCD header")


def _fields(header: dict[str, list[str]]) -> list[Field]:
    names = header.get("FIELDS") or header.get("COLUMNS") or []
    sizes, kinds, widths = (
        header.get(key) or [default for _ in names]
        for key, default in (("SIZE", "4"), ("TYPE", "F"), ("COUNT", "1"))
    )
    if not names or not len(names) == len(sizes) == len(kinds) == len(widths):
        raise InputError("its header's FIELDS, SIZE, TYPE and COUNT differ in length, or are empty")
    try:
        return [
            (name, np.dtype(f"<{_KINDS[kind.upper()]}{size}"), int(width))
            for name, size, kind, width in zip(names, sizes, kinds, widths, strict=True)
            if int(width) > 0
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError("its header has a SIZE, TYPE or COUNT that PCD does not allow") from error


def _point_count(header: dict[str, list[str]]) -> int:
    factors = header.get("POINTS") or [*header.get("WIDTH", [""]), *header.get("HEIGHT", ())]
    if not all(factor.isdecimal() for factor in factors):
        raise InputError("its header does not say how many points it has")
    count = math.prod(map(int, factors))
    check_point_count(count)
    if count == 0:
        raise InputError("it holds no points")
    return count


def _from_text(body: bytes, fields: list[Field], count: int) -> list[np.ndarray]:
    lines = [line for line in body.decode("latin-1").splitlines() if line.strip()]
    if len(lines) < count:
        raise cut_short(count, "points")
    words = lines[0].split()
    # PCL leaves padding out of text.
    has_padding = len(words) >= sum(width for _, _, width in fields)
    widths = [width if has_padding or name != "_" else 0 for name, _, width in fields]
    table = number_rows(lines[:count], sum(widths), "point")
    columns = []
    for (name, kind, width), end in zip(fields, np.cumsum(widths), strict=True):
        if name == "_":
            columns.append(np.zeros((count, 1), np.uint8))
            continue
        values = table[:, end - width : end]
        if name in _PACKED_COLOURS:  # The bits of a float, even under TYPE U, or an integer.
            is_integer = kind.kind != "f" and words[end - width].lstrip("-").isdecimal()
            values = values.astype(np.int64).astype("<u4") if is_integer else values.astype("<f4")
        columns.append(values)
    return columns


def _from_rows(body: bytes, fields: list[Field], count: int) -> list[np.ndarray]:
    layout = np.dtype([(str(at), kind, (width,)) for at, (_, kind, width) in enumerate(fields)])
    if len(body) < count * layout.itemsize:
        raise cut_short(count, "points")
    rows = np.frombuffer(body, layout, count)
    return [rows[str(at)] for at in range(len(fields))]


def _from_compressed(body: bytes, fields: list[Field], count: int) -> list[np.ndarray]:
    """LZF around one field after another."""
    packed_size, size = struct.unpack_from("<II", body.ljust(8, b"\xff"))
    if len(body) < 8 + packed_size:
        raise cut_short(count, "points")
    lengths = [count * width * kind.itemsize for _, kind, width in fields]
    if size != sum(lengths):  # PCL leaves padding out here too.
        lengths = [0 if field[0] == "_" else n for field, n in zip(fields, lengths, strict=True)]
    content = lzf.decompress(body[8 : 8 + packed_size], size) if size == sum(lengths) else None
    if content is None or len(content) != size:
        raise InputError("its compressed data does not match the fields and points of its header")
    return [
        np.frombuffer(content, kind, count * width, end - length).reshape(count, width)
        if length
        else np.zeros((count, 1), np.uint8)
        for (_, kind, width), length, end in zip(fields, lengths, np.cumsum(lengths), strict=True)
    ]
