"""OFF, PLY, OBJ and STL: a mesh's surface is sampled, and bare vertices are a cloud."""

import hashlib
import io
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...files import atomic, cache_folder
from ..frames import Frame
from ..sampling import sample_surface
from ..stored import Stored, check_point_count
from .arrays import checked_provenance

# Starts the header line in which an exported PLY file records its transform.
PLY_RECORD = "comment pointprobe "
_HEADER_BYTES = 65536


def read_mesh(path: Path, count: int) -> Stored:
    kind = path.suffix.lower()[1:]
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES).partition(b"end_header")[0]
    claims = _claims(kind, header, path.stat().st_size)
    check_point_count(max(claims.values(), default=0))
    if kind == "ply" and not claims.get("face"):
        points = _parse(path, kind, claims)[0]
        record = re.search(rf"^{PLY_RECORD}(.*)$".encode(), header, re.MULTILINE)
        return (
            _exported(points, json.loads(record[1]))
            if record
            else Stored(points[None], [path.stem])
        )

    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    cached = cache_folder() / "meshes-1" / f"{digest[:32]}-{count}.npy"
    with suppress(OSError, ValueError, EOFError):
        return Stored(np.load(cached)[None], [path.stem])
    vertices, faces = _parse(path, kind, claims)
    if not len(faces):
        return Stored(vertices[None], [path.stem])
    points = sample_surface(vertices[faces], count, np.random.default_rng(0))
    with suppress(OSError), atomic(cached) as scratch, scratch.open("wb") as output:
        np.save(output, points)
    return Stored(points[None], [path.stem])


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


def _exported(points: np.ndarray, record: dict) -> Stored:
    frame = Frame(record["up"], np.array([record["centre"]]), np.array([record["scale"]]))
    provenance = checked_provenance(record["provenance"])
    return Stored(points[None], [record["id"]], frame.up, frame=frame, provenance=provenance)
