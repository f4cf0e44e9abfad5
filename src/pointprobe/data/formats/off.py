"""OFF, with its prefixes for normals and colours, and ModelNet's header that lacks a line break."""

import re
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..features import COLOUR, NORMAL
from ..stored import check_point_count, cut_short
from .numbers import number_rows
from .polygons import Mesh

_HEADER = re.compile(
    r"\s*(?:(?P<prefix>[STCN]*)(?P<homogeneous>4?)(?:OFF|nOFF\s+3\s))?"
    r"\s*(?P<vertices>\d+)\s+(?P<faces>\d+).*"
)


def read_off(path: Path) -> Mesh:
    text = re.sub(r"#.*", "", path.read_text("utf-8-sig", "replace"))
    header = _HEADER.match(text)
    if not header:
        if re.match(r"\s*\w*OFF\s+BINARY", text):
            raise InputError("it is binary OFF; save it as text, or as PLY")
        raise InputError("it does not start with 'OFF' and the counts of its vertices and faces")
    vertex_count, face_count = int(header["vertices"]), int(header["faces"])
    check_point_count(max(vertex_count, face_count))
    lines = [line for line in text[header.end() :].split("\n") if line.strip()]
    if len(lines) < vertex_count + face_count:
        raise cut_short(vertex_count, f"vertices and {face_count:,} faces")

    names = [*"xyzw"] if header["homogeneous"] else [*"xyz"]
    for letter, features in (("N", NORMAL), ("C", COLOUR)):
        if letter in (header["prefix"] or "") and vertex_count and not face_count:
            names += features if len(lines[0].split()) >= len(names) + 3 else ()
    rows = number_rows(lines[:vertex_count], len(names), "vertex")
    if header["homogeneous"]:
        rows[:, :3] /= rows[:, 3:4]
    vertices = {name: column for name, column in zip(names, rows.T, strict=True) if name != "w"}
    return Mesh(vertices, *_faces(lines[vertex_count : vertex_count + face_count]))


def _faces(lines: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each line has a count, that many corners, and perhaps a colour. Faces come out by size."""
    sizes = number_rows(lines, 1, "face")[:, 0].astype(np.int64)
    corners = [np.zeros(0)]
    for size in np.unique(sizes):
        group = [lines[at] for at in np.flatnonzero(sizes == size).tolist()]
        if not 0 <= size < len(group[0].split()):
            raise InputError(f"a face lacks some of its {size} corners: {group[0].strip()[:60]!r}")
        corners.append(number_rows(group, size + 1, "face")[:, 1:].ravel())
    return np.concatenate(corners).astype(np.int64), np.sort(sizes)
