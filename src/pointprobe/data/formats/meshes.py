"""OFF, PLY, OBJ and STL: a mesh's surface is sampled, and bare vertices are a cloud."""

import hashlib
import io
import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...files import atomic, cache_folder
from ..frames import Frame
from ..sampling import sample_surface
from ..stored import Stored, check_point_count, from_fields, one_cloud
from .arrays import checked_provenance

# Starts the header line in which an exported PLY file records its transform.
PLY_RECORD = "comment pointprobe "
_HEADER_BYTES = 65536
_LIBRARIES = ("numpy", "trimesh")
_SOURCES = (*sorted(Path(__file__).parent.glob("*.py")), Path(__file__).parents[1] / "sampling.py")


def read_mesh(path: Path, count: int) -> Stored:
    kind = path.suffix.lower()[1:]
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES).partition(b"end_header")[0]
    claims = _claims(kind, header, path.stat().st_size)
    check_point_count(max(claims.values(), default=0))
    if kind == "ply" and not claims.get("face"):
        cloud = from_fields(path.stem, _vertex_fields(path, claims))
        record = re.search(rf"^{PLY_RECORD}(.*)$".encode(), header, re.MULTILINE)
        return (
            _exported(cloud, json.loads(record[1]), _vertex_fields(path, claims))
            if record
            else cloud
        )

    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    cached = cache_folder() / "meshes" / _reader_version() / f"{digest[:32]}-{count}.npy"
    with suppress(OSError, ValueError, EOFError):
        return Stored(np.load(cached)[None], [path.stem], mesh_digest=digest)
    vertices, faces = _parse(path, kind, claims)
    if not len(faces):
        return Stored(vertices[None], [path.stem])
    points = sample_surface(vertices[faces], count, np.random.default_rng(0))
    with suppress(OSError), atomic(cached) as scratch, scratch.open("wb") as output:
        np.save(output, points)
    return Stored(points[None], [path.stem], mesh_digest=digest)


@cache
def _reader_version() -> str:
    """Changes with any code that turns a mesh file into points, ours or a library's."""
    digest = hashlib.sha256(" ".join(map(version, _LIBRARIES)).encode())
    for source in _SOURCES:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _vertex_fields(path: Path, claims: dict[str, int]) -> dict[str, np.ndarray]:
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as file:
        vertex = load_ply(file, skip_materials=True)["metadata"]["_ply_raw"]["vertex"]
    fields = {name: np.ravel(vertex["data"][name]) for name in vertex["properties"]}
    if len(fields["x"]) < claims["vertex"]:
        raise InputError("it holds less than its header claims")
    return fields


def _claims(kind: str, header: bytes, size: int) -> dict[str, int]:
    """How many vertices and faces the header promises."""
    if kind == "ply":
        return {
            name.decode(): int(n)
            for name, n in re.findall(rb"element (vertex|face) +(\d+)", header)
        }
    if kind == "off":
        counts = re.search(rb"OFF\s*(\d+)\s+(\d+)", re.sub(rb"#.*", b"", header))
        return {"vertex": int(counts[1]), "face": int(counts[2])} if counts else {}
    if kind == "stl" and b"facet" not in header.lower():
        faces = int.from_bytes(header[80:84], "little")
        check_point_count(faces)
        if size != 84 + 50 * faces:
            raise InputError(f"its header claims {faces:,} faces, which its size does not match")
    return {}


def _parse(path: Path, kind: str, claims: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    import trimesh  # Slow to import, and most runs read no mesh.

    with path.open("rb") as file:
        source = (
            file if kind in ("ply", "stl") else io.StringIO(path.read_text("utf-8-sig", "replace"))
        )
        # Unprocessed, or trimesh merges and reorders vertices.
        scene = trimesh.load_scene(source, file_type=kind, process=False, skip_materials=True)
    parts = list(scene.geometry.values())
    if not parts:
        raise InputError("it holds no points")
    whole: Any = parts[0] if len(parts) == 1 else trimesh.util.concatenate(parts)
    vertices, faces = np.asarray(whole.vertices), np.asarray(getattr(whole, "faces", []))
    if len(vertices) < claims.get("vertex", 0) * (not len(faces)) or len(faces) < claims.get(
        "face", 0
    ):
        raise InputError("it holds less than its header claims")
    return vertices, faces


def _exported(cloud: Stored, record: dict, fields: dict[str, np.ndarray]) -> Stored:
    frame = Frame(record["up"], np.array([record["centre"]]), np.array([record["scale"]]))
    if names := record.get("feature_names"):
        columns = dict(zip(names, list(fields.values())[3:], strict=True))
        cloud = one_cloud(record["id"], cloud.points[0], columns)
    provenance = checked_provenance(record["provenance"])
    return replace(cloud, ids=[record["id"]], up=frame.up, frame=frame, provenance=provenance)
