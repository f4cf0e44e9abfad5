"""Binary glTF: every part of the scene, where its node puts it."""

import json
import struct
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..features import COLOUR
from ..stored import check_point_count, cut_short
from .polygons import Mesh

_HEADER = struct.Struct("<4sIII4s")
_TRIANGLE_FAN = 6


def read_glb(path: Path) -> Mesh:
    import trimesh  # Slow to import, and only this format needs it.

    _check_description(path)
    with path.open("rb") as file:
        # Unprocessed, or trimesh merges and reorders vertices.
        scene = trimesh.load_scene(file, file_type="glb", process=False, skip_materials=True)
    surfaces, clouds, colours = [], [], []
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        part = scene.geometry[name]
        if isinstance(part, trimesh.Trimesh):
            surfaces.append(trimesh.transform_points(part.vertices, transform)[part.faces])
        elif isinstance(part, trimesh.PointCloud):
            clouds.append(trimesh.transform_points(part.vertices, transform))
            colours.append(np.asarray(part.colors))
    if surfaces:
        return Mesh.from_triangles(np.concatenate(surfaces))
    if not clouds:
        raise InputError("its scene has no triangles or points")
    columns = dict(zip("xyz", np.concatenate(clouds).T, strict=True))
    if list(map(len, colours)) == list(map(len, clouds)):
        columns |= dict(zip(COLOUR, np.concatenate(colours).T, strict=False))
    return Mesh(columns)


def _check_description(path: Path) -> None:
    """Refuse what trimesh would pass over, leaving parts out or at the origin."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(b"glTF"):
            raise InputError("it has no GLB header")
        _, version, size, description_size, _ = _HEADER.unpack(header)
        if version != 2:
            raise InputError(f"it is glTF {version}; export it as glTF 2")
        if size > path.stat().st_size:
            raise cut_short(size, "bytes")
        description = json.loads(file.read(description_size))
    for extension in description.get("extensionsRequired", ()):
        if "draco" in extension and find_spec("DracoPy") is None:
            raise InputError('Draco compression needs an extra: pip install "pointprobe[draco]"')
        if "meshopt" in extension:
            raise InputError(f"it is compressed with {extension}; export it without compression")
    accessors = description.get("accessors", ())
    for mesh in description.get("meshes", ()):
        for primitive in mesh["primitives"]:
            if "POSITION" not in primitive["attributes"]:
                continue
            positions = accessors[primitive["attributes"]["POSITION"]]
            check_point_count(positions["count"])
            if "sparse" in positions or primitive.get("mode") == _TRIANGLE_FAN:
                raise InputError("it has sparse vertices or triangle fans; export plain triangles")
