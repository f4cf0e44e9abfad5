"""Clouds as files have them, before they enter the common frame."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import InputError
from .features import feature_fields, stacked
from .frames import Arrays, Frame
from .point_labels import labels_among

MAX_POINTS = 20_000_000
MAX_BYTES = 8 * 2**30
_FINGERPRINT_DIGITS = 16


@dataclass(frozen=True)
class Stored:
    """``points`` are in the file's own axes, units and precision."""

    points: Arrays
    ids: Sequence[str]
    up: str = "z"
    labels: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None
    targets: np.ndarray | None = None
    # Set where the file says how its clouds enter the frame. They are not resampled unasked.
    frame: Frame | None = None
    in_frame: bool = False
    clean: Arrays | None = None
    provenance: dict[str, Any] | None = None
    features: Arrays | None = None
    feature_names: tuple[str, ...] = ()
    clean_features: Arrays | None = None
    # Of a mesh's file, since its points depend on how many were drawn.
    mesh_digest: str | None = None
    point_labels: Arrays | None = None
    point_class_names: tuple[str, ...] = ()

    def fingerprint(self, index: int) -> str:
        """The same for a cloud wherever it is stored, and however it is then converted."""
        if self.mesh_digest:
            return self.mesh_digest[:_FINGERPRINT_DIGITS]
        cloud = self.points[index]
        values = np.ascontiguousarray(cloud, "<f4")
        if cloud.dtype != np.float32 and not np.array_equal(values, cloud):
            values = np.ascontiguousarray(cloud, "<f8")
        return hashlib.sha256(values.data).hexdigest()[:_FINGERPRINT_DIGITS]


def one_cloud(name: str, points: np.ndarray, features: Mapping[str, np.ndarray]) -> Stored:
    """``points`` [N, 3] and their named columns [N]."""
    table = stacked(list(features.values()))
    return Stored(
        points[None],
        [name],
        features=None if table is None else table[None],
        feature_names=tuple(features),
    )


def from_fields(name: str, fields: Mapping[str, np.ndarray], points_only: bool = False) -> Stored:
    """A cloud from columns [N] under a file's own names, without the holes that NaN marks."""
    points, features = coordinates_of(fields), {} if points_only else features_of(fields)
    labels = None if points_only else labels_among(fields)
    if not is_finite(points):
        has_return = ~np.isnan(points).any(axis=1)
        points = points[has_return]
        features = {key: column[has_return] for key, column in features.items()}
        labels = None if labels is None else labels[has_return]
    cloud = one_cloud(name, points, features)
    return cloud if labels is None else replace(cloud, point_labels=labels[None])


def coordinates_of(fields: Mapping[str, np.ndarray]) -> np.ndarray:
    columns = list(fields.values())
    return np.stack([columns[axis] for axis in _axes(list(fields))], axis=-1)


def features_of(fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    names = list(fields)
    return {key: fields[names[at]] for key, at in feature_fields(names, _axes(names)).items()}


def _axes(names: list[str]) -> list[int]:
    lowered = [name.lower() for name in names]
    if not set("xyz") <= set(lowered):
        raise InputError(f"it has no fields x, y and z, only {', '.join(names[:12]) or 'none'}")
    return [lowered.index(axis) for axis in "xyz"]


def is_finite(points: np.ndarray) -> bool:
    """At the speed of reading the array once, unless the answer is no or the values are huge."""
    with np.errstate(all="ignore"):
        flat = points.ravel("K")
        return bool(np.isfinite(flat @ flat) or np.isfinite(points).all())


def check_point_count(count: int) -> None:
    if count > MAX_POINTS:
        raise InputError(f"it claims {count:,} points or faces; the limit is {MAX_POINTS:,}")


def cut_short(claimed: int, things: str) -> InputError:
    return InputError(
        f"its header claims {claimed:,} {things}, but it holds fewer; save or copy it again"
    )


def check_byte_count(count: int) -> None:
    if count > MAX_BYTES:
        raise InputError(f"it holds {count / 2**30:,.0f} GiB; the limit is {MAX_BYTES >> 30} GiB")
