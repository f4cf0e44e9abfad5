"""PLY, in text and in either byte order."""

import re
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ..stored import check_point_count, cut_short
from .numbers import number_stream
from .polygons import Mesh

_TYPES = {
    **{"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I"},
    **{"int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I"},
    **{"int64": "q", "uint64": "Q", "float16": "e", "float32": "f", "float64": "d"},
    **{"float": "f", "double": "d"},
}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_HEADER_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*")
_SOME_FACES = re.compile(rb"element\s+(face|tristrips)\s+0*[1-9]")


class _Property(NamedTuple):
    name: str
    kind: str
    # For a list: the type of the length that comes before it.
    length_kind: str | None = None


@dataclass
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)


class _Table(NamedTuple):
    columns: dict[str, np.ndarray]
    # All rows' values one after another, and each row's length.
    lists: dict[str, tuple[np.ndarray, np.ndarray]]


def read_ply(path: Path) -> Mesh:
    content = path.read_bytes()
    end = _HEADER_END.search(content)
    if not end or not content[:20].lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith(b"ply"):
        raise InputError("it has no PLY header, from 'ply' to 'end_header'")
    header = content[: end.start()].decode("utf-8", "replace")
    encoding, elements, comments = _parse_header(header)
    # After lines that end in a bare CR, a line feed is already the body's first byte.
    is_crlf = "\n" in header and content[end.end() : end.end() + 2] == b"\r\n"
    body = memoryview(content)[end.end() + (2 if is_crlf else 1) :]
    if encoding == "ascii":
        tables = _read_text(bytes(body).rstrip(b"\0\x1a"), elements)
    else:
        tables, _ = _read_elements(body, elements, _BYTE_ORDERS[encoding])
    if "vertex" not in tables:
        raise InputError("it has no element named 'vertex'")
    corners, sizes = _faces(tables)
    return Mesh(tables["vertex"].columns, corners, sizes, comments)


def promises_no_faces(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(2**16)
    end = _HEADER_END.search(head)
    return bool(end and not _SOME_FACES.search(head, 0, end.start()))


def _parse_header(header: str) -> tuple[str, list[_Element], tuple[str, ...]]:
    encoding, comments = "", []
    elements: list[_Element] = []

    def kind(name: str) -> str:
        if name not in _TYPES:
            raise InputError(f"its header has the type {name!r}, which PLY does not")
        return "d" if encoding == "ascii" else _TYPES[name]

    for line in header.splitlines():
        match line.split():
            case ["format", name, *_] if name in _BYTE_ORDERS:
                encoding = name
            case ["comment", *_]:
                comments.append(line.strip())
            case ["element", name, count] if count.isdecimal():
                check_point_count(int(count))
                elements.append(_Element(name, int(count)))
            case ["property", "list", length, entry, name] if elements:
                elements[-1].properties.append(_Property(name, kind(entry), kind(length)))
            case ["property", entry, *words] if elements and words:
                elements[-1].properties.append(_Property(" ".join(words), kind(entry)))
            case ["format" | "element" | "property", *_]:
                raise InputError(f"its header has a line that PLY does not allow: {line[:60]!r}")
    if not encoding:
        raise InputError("its header has no 'format' line")
    return encoding, elements, tuple(comments)


def _read_text(text: bytes, elements: list[_Element]) -> dict[str, _Table]:
    """Once parsed, text is a binary body in which every value is a double."""
    with suppress(InputError):
        values = number_stream(text).view(np.uint8).data
        tables, end = _read_elements(values, elements, "=")
        if end == len(values):
            return tables
    values = number_stream(_without_surplus(text, elements)).view(np.uint8).data
    return _read_elements(values, elements, "=")[0]


def _without_surplus(text: bytes, elements: list[_Element]) -> bytes:
    """One row a line, without the values and lines that the header does not describe."""
    lines, rows = filter(None, map(bytes.split, text.splitlines())), []
    for element in elements:
        for words in islice(lines, element.count if element.properties else 0):
            used = 0
            for entry in element.properties:
                if used >= len(words) or (entry.length_kind and not words[used].isdigit()):
                    line = b" ".join(words).decode("latin-1")[:60]
                    raise InputError(f"{line!r} is not a whole row of {element.name!r}")
                used += 1 + int(words[used]) if entry.length_kind else 1
            rows.append(b" ".join(words[:used]))
    return b"\n".join(rows)


def _read_elements(
    body: memoryview, elements: list[_Element], order: str
) -> tuple[dict[str, _Table], int]:
    tables, offset = {}, 0
    for element in elements:
        tables[element.name], offset = _read_element(body, offset, element, order)
    return tables, offset


def _read_element(
    body: memoryview, offset: int, element: _Element, order: str
) -> tuple[_Table, int]:
    """All at once if every row's lists are as long as the first row's, and else row by row."""
    if element.count == 0 or not element.properties:
        return _Table({entry.name: np.zeros(0) for entry in element.properties}, {}), offset
    first, _ = _read_rows(body, offset, element, order, 1)
    layout: list[tuple] = []
    for at, entry in enumerate(element.properties):
        if entry.length_kind:
            layout.append((f"length {at}", order + entry.length_kind))
            layout.append((str(at), order + entry.kind, (len(first.lists[entry.name][0]),)))
        else:
            layout.append((str(at), order + entry.kind))
    end = offset + element.count * np.dtype(layout).itemsize
    if end > len(body):
        if not first.lists:
            raise cut_short(element.count, f"rows of {element.name!r}")
        return _read_rows(body, offset, element, order, element.count)

    rows, table = np.frombuffer(body, layout, element.count, offset), _Table({}, {})
    for at, entry in enumerate(element.properties):
        values = rows[str(at)]
        if not entry.length_kind:
            table.columns[entry.name] = values
        elif (rows[f"length {at}"] == values.shape[1]).all():
            table.lists[entry.name] = values.ravel(), rows[f"length {at}"]
        else:
            return _read_rows(body, offset, element, order, element.count)
    return table, end


def _read_rows(
    body: memoryview, offset: int, element: _Element, order: str, count: int
) -> tuple[_Table, int]:
    def unpack(kind: str, length: int = 1) -> tuple:
        nonlocal offset
        layout = f"{order}{length}{kind}"
        values = struct.unpack_from(layout, body, offset)
        offset += struct.calcsize(layout)
        return values

    read: list[tuple[_Property, list, list]] = [(entry, [], []) for entry in element.properties]
    try:
        for _ in range(count):
            for entry, values, lengths in read:
                lengths.append(int(unpack(entry.length_kind)[0]) if entry.length_kind else 1)
                values.extend(unpack(entry.kind, lengths[-1]))
    except (struct.error, ValueError, OverflowError) as error:
        raise cut_short(element.count, f"rows of {element.name!r}") from error
    table = _Table({}, {})
    for entry, values, lengths in read:
        if entry.length_kind:
            table.lists[entry.name] = np.array(values), np.array(lengths)
        else:
            table.columns[entry.name] = np.array(values)
    return table, offset


def _faces(tables: dict[str, _Table]) -> tuple[np.ndarray, np.ndarray]:
    def indices(name: str) -> tuple[np.ndarray, np.ndarray]:
        lists = tables[name].lists if name in tables else {}
        named = [lists[key] for key in ("vertex_indices", "vertex_index") if key in lists]
        values, lengths = next(iter([*named, *lists.values()]), (np.zeros(0), np.zeros(0)))
        return values.astype(np.int64), lengths.astype(np.int64)

    corners, sizes = indices("face")
    strips, lengths = indices("tristrips")
    if len(strips) < 3:
        return corners, sizes
    # A strip ends at -1, or with its row.
    strips = np.insert(strips, np.cumsum(lengths), -1)
    triples = np.lib.stride_tricks.sliding_window_view(strips, 3)
    triples = triples[(triples >= 0).all(axis=1)]
    return np.append(corners, triples), np.append(sizes, np.full(len(triples), 3))
