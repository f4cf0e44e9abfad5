"""Wavefront OBJ: vertices and polygons. Materials, textures and groups do not shape a surface."""

import re
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..features import COLOUR, NORMAL
from .numbers import number_rows, number_stream
from .polygons import Mesh


def read_obj(path: Path) -> Mesh:
    text = re.sub(r"#.*", "", path.read_text("utf-8-sig", "replace"))
    vertices: list[str] = []
    normals, faces, vertices_before = [], [], []
    for line in re.sub(r"\\[ \t]*\n", " ", text).split("\n"):
        match line.split(None, 1):
            case ["v", values]:
                vertices.append(values)
            case ["vn", values]:
                normals.append(values)
            case ["f" | "fo", values]:
                faces.append(values)
                vertices_before.append(len(vertices))
            case ["surf", _]:
                raise InputError("it has free-form surfaces; export them as polygons")
    if not vertices:
        raise InputError("it has no lines of vertices, read as UTF-8")
    if not faces:
        return _cloud(vertices, normals)

    # Of "vertex/texture/normal", only the first is needed.
    corners = number_stream(re.sub(r"/\S*", "", " ".join(faces)).encode()).astype(np.int64)
    sizes = np.array([len(face.split()) for face in faces])
    if len(corners) != sizes.sum():
        raise InputError("a corner of one of its faces names no vertex")
    # Numbers start at 1, and negative ones count back from the last vertex so far.
    corners = np.where(corners < 0, corners + np.repeat(vertices_before, sizes), corners - 1)
    return Mesh(dict(zip("xyz", number_rows(vertices, 3, "vertex").T, strict=True)), corners, sizes)


def _cloud(vertices: list[str], normals: list[str]) -> Mesh:
    has_colours = all(len(vertex.split()) >= 6 for vertex in vertices)
    names = (*"xyz", *COLOUR) if has_colours else tuple("xyz")
    columns = dict(zip(names, number_rows(vertices, len(names), "vertex").T, strict=True))
    if len(normals) == len(vertices):
        columns |= dict(zip(NORMAL, number_rows(normals, 3, "normal").T, strict=True))
    return Mesh(columns)
