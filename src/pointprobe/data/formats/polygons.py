"""Faces with any number of corners, as triangles that cover the same surface."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from mapbox_earcut import triangulate_float64

from ...errors import InputError
from ..stored import coordinates_of


@dataclass(frozen=True)
class Mesh:
    """What a mesh format holds. Without faces, it is a cloud."""

    # Columns [V] under the file's names, x, y and z among them.
    vertices: Mapping[str, np.ndarray]
    # The vertex numbers of all faces, one face after another, and how many each face has.
    corners: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    sizes: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    comments: tuple[str, ...] = ()

    @classmethod
    def from_triangles(cls, triangles: np.ndarray) -> "Mesh":
        vertices = dict(zip("xyz", triangles.reshape(-1, 3).T, strict=True))
        return cls(vertices, np.arange(3 * len(triangles)), np.full(len(triangles), 3))

    @property
    def has_surface(self) -> bool:
        return bool((self.sizes >= 3).any())

    def triangles(self) -> np.ndarray:
        """[T, 3, 3] float64. Faces of one or two corners have no area, and are passed over."""
        points = coordinates_of(self.vertices).astype(float)
        if not 0 <= self.corners.min() <= self.corners.max() < len(points):
            raise InputError(f"a face uses a vertex that is not among its {len(points):,}")
        starts = np.cumsum(self.sizes) - self.sizes
        parts: list[np.ndarray] = []
        for size in np.unique(self.sizes[self.sizes >= 3]):
            faces = points[self.corners[starts[self.sizes == size, None] + np.arange(size)]]
            parts += [faces] if size == 3 else _split(faces)
        return np.concatenate(parts)


def _split(faces: np.ndarray) -> list[np.ndarray]:
    """Faces [F, K, 3] as fans, except where a fan would fold over and cover empty space."""
    spokes = faces[:, 1:] - faces[:, :1]
    blades = np.cross(spokes[:, :-1], spokes[:, 1:])
    normals = blades.sum(axis=1)
    folds = (np.einsum("fkc,fc->fk", blades, normals) < 0).any(axis=1)
    fan = [[0, corner, corner + 1] for corner in range(1, faces.shape[1] - 1)]
    parts = [faces[~folds][:, fan].reshape(-1, 3, 3)]
    for face, normal in zip(faces[folds], normals[folds], strict=True):
        outline = np.ascontiguousarray(np.delete(face, np.abs(normal).argmax(), axis=1))
        parts.append(
            face[triangulate_float64(outline, np.array([len(face)], np.uint32))].reshape(-1, 3, 3)
        )
    return parts
