"""From a mesh format to a cloud: a surface is sampled, once, and bare vertices are kept."""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from ...files import atomic, cache_folder
from ..frames import Frame
from ..sampling import sample_surface
from ..stored import Stored, check_point_count, from_fields, one_cloud
from .arrays import checked_provenance
from .glb import read_glb
from .obj import read_obj
from .off import read_off
from .ply import promises_no_faces, read_ply
from .polygons import Mesh
from .stl import read_stl

PARSERS = {".off": read_off, ".ply": read_ply, ".obj": read_obj, ".stl": read_stl, ".glb": read_glb}
# Starts the header line in which an exported PLY file records its transform.
PLY_RECORD = "comment pointprobe "
_LIBRARIES = ("numpy", "trimesh", "mapbox-earcut")
_SOURCES = (
    *sorted(Path(__file__).parent.glob("*.py")),
    *sorted(Path(__file__).parents[1].glob("*.py")),
)


def read_mesh(path: Path, count: int, points_only: bool = False) -> Stored:
    suffix = path.suffix.lower()
    up = "y" if suffix == ".glb" else "z"  # Only glTF lays it down.
    if suffix == ".ply" and promises_no_faces(path):  # Not worth hashing: it is never cached.
        return _cloud(path, read_ply(path), up, points_only)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    cached = cache_folder() / "meshes" / _reader_version() / f"{digest[:32]}-{count}.npy"
    with suppress(OSError, ValueError, EOFError):
        return Stored(np.load(cached)[None], [path.stem], up, mesh_digest=digest)
    mesh = PARSERS[suffix](path)
    if not mesh.has_surface:
        return _cloud(path, mesh, up, points_only)
    check_point_count(len(mesh.sizes))
    points = sample_surface(mesh.triangles(), count, np.random.default_rng(0))
    with suppress(OSError), atomic(cached) as scratch, scratch.open("wb") as output:
        np.save(output, points)
    return Stored(points[None], [path.stem], up, mesh_digest=digest)


@cache
def _reader_version() -> str:
    """Changes with any code that turns a mesh file into points, ours or a library's."""
    digest = hashlib.sha256(" ".join(map(version, _LIBRARIES)).encode())
    for source in _SOURCES:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _cloud(path: Path, mesh: Mesh, up: str, points_only: bool) -> Stored:
    cloud = replace(from_fields(path.stem, mesh.vertices, points_only), up=up)
    line = next((line for line in mesh.comments if line.startswith(PLY_RECORD)), None)
    if line is None:
        return cloud
    record = json.loads(line.removeprefix(PLY_RECORD))
    frame = Frame(record["up"], np.array([record["centre"]]), np.array([record["scale"]]))
    if names := record.get("feature_names"):
        columns = dict(zip(names, list(mesh.vertices.values())[3:], strict=False))
        cloud = one_cloud(record["id"], cloud.points[0], columns)
    if (classes := record.get("point_class_names")) is not None:
        labels = list(mesh.vertices.values())[-1].astype(np.int64)
        cloud = replace(cloud, point_labels=labels[None], point_class_names=tuple(classes))
    provenance = checked_provenance(record["provenance"])
    return replace(cloud, ids=[record["id"]], up=frame.up, frame=frame, provenance=provenance)
