"""Labels of single points: which are scored, and which parts an object's category has."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

# The label of a point that is not scored.
IGNORED = -1
# How many files mark such a point, unless they have a class of this number.
USUAL_IGNORED = 255

_FIELD = re.compile(
    r"(scalar)?((point|part|sem|semantic)?(labels?|class)|classification|semantic|seg|part|pid)"
)


class PointGoal(NamedTuple):
    """An attack on one class of points, in place of one on the IoU of all.

    Attributes:
        hide: The name of the class whose points are to lose their label.
        target: The name of the class that they are to get; None for any other.
        confine: Whether only those points may move.
    """

    hide: str
    target: str | None = None
    confine: bool = False

    def __str__(self) -> str:
        return f"{self.hide} as {self.target}" if self.target else f"no {self.hide}"


def as_labels(values: np.ndarray) -> np.ndarray | None:
    """As int64, or None unless all are whole numbers."""
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        return None
    return values.astype(np.int64) if values.dtype.kind in "iuf" else None


def labels_among(fields: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """The first of a file's columns whose name and values are those of labels."""
    named = (
        v for name, v in fields.items() if _FIELD.fullmatch(re.sub(r"[\W_]", "", name.lower()))
    )
    return next((found for found in map(as_labels, named) if found is not None), None)


def categories_of(names: Sequence[str]) -> tuple[str, ...]:
    """The categories, in order, if every class is a part with a name such as ``chair/leg``."""
    if not all("/" in name for name in names):
        return ()
    return tuple(dict.fromkeys(name.partition("/")[0] for name in names))


def parts_by_category(names: Sequence[str]) -> np.ndarray:
    """[categories, K]: which of the classes are the parts of each of ``categories_of``."""
    owners = np.array([name.partition("/")[0] for name in names])
    return np.array([owners == category for category in categories_of(names)])
