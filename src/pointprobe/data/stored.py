"""Clouds as files have them, before they enter the common frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from .frames import Arrays, Frame

MAX_POINTS = 20_000_000
MAX_BYTES = 8 * 2**30


@dataclass(frozen=True)
class Stored:
    """``points`` are in the file's own axes, units and precision."""

    points: Arrays
    ids: Sequence[str]
    up: str = "z"
    labels: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None
    targets: np.ndarray | None = None
    # Set where the file says how its clouds enter the frame. They are then never resampled.
    frame: Frame | None = None
    in_frame: bool = False
    clean: Arrays | None = None
    provenance: dict[str, Any] | None = None


def is_finite(points: np.ndarray) -> bool:
    """At the speed of reading the array once, unless the answer is no or the values are huge."""
    with np.errstate(all="ignore"):
        flat = points.ravel("K")
        return bool(np.isfinite(flat @ flat) or np.isfinite(points).all())


def check_point_count(count: int) -> None:
    if count > MAX_POINTS:
        raise InputError(f"it claims {count:,} points or faces; the limit is {MAX_POINTS:,}")


def check_byte_count(count: int) -> None:
    if count > MAX_BYTES:
        raise InputError(f"it holds {count / 2**30:,.0f} GiB; the limit is {MAX_BYTES >> 30} GiB")
