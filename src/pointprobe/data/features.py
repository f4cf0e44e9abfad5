"""What a file says of each point besides its position: intensity, colour, normal and the like."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

COLOUR = ("red", "green", "blue")
NORMAL = ("nx", "ny", "nz")

# Patterns are matched against a name in lower case, without units or punctuation.
_SPELLINGS = {
    "intensity": "(scalar)?(i|intensity|intensities|reflectance|remission)",
    **{name: f"(diffuse|colou?r)?({name}|{name[0]}f?)" for name in COLOUR},
    **{name: f"(n|norm|normals?){name[1]}" for name in NORMAL},
}
_BOOKKEEPING = re.compile(
    r"|a|(diffuse)?alpha|pad(ding)?\d*|(point|object|instance|pointsource)?(id|idx|index|number)"
    r"|(scalar)?(.*label.*|class.*|category|instance|object|part|pid|seg|segment|semantic)"
    r"|(scalar)?((gps)?time(stamp)?|.*return.*|ring|row|col(umn)?|flags?|scan.*|userdata)"
    r"|[stuvw]|texture[uv]"
)


def feature_name(field: str) -> str | None:
    """The usual name of a file's field, or else its own; None if it is only bookkeeping."""
    key = re.sub(r"\s*[(\[].*|[\W_]", "", field.lower())
    for name, pattern in _SPELLINGS.items():
        if re.fullmatch(pattern, key):
            return name
    return None if _BOOKKEEPING.fullmatch(key) else field


def is_usual(name: str | None) -> bool:
    return name in _SPELLINGS


def feature_fields(fields: Sequence[str], coordinates: Sequence[int]) -> dict[str, int]:
    """Each feature's position in ``fields``. Before the coordinates, only usual names count."""
    found: dict[str, int] = {}
    for position, field in enumerate(fields):
        name = feature_name(field)
        if name is None or position in coordinates:
            continue
        if position > max(coordinates) or (is_usual(name) and len(field) > 1):
            found.setdefault(name, position)
    return found


def unnamed(positions: Iterable[int]) -> tuple[str, ...]:
    return tuple(f"column {position + 1}" for position in positions)


def stacked(columns: Sequence[np.ndarray]) -> np.ndarray | None:
    """Columns [..., N] as one float32 array [..., N, F], or None if there are none."""
    return np.stack(columns, axis=-1, dtype=np.float32, casting="unsafe") if columns else None


def with_normals_turned(
    features: np.ndarray, names: Sequence[str], rotation: np.ndarray
) -> np.ndarray:
    """``features`` [..., F] with their normals, if they have any, multiplied by ``rotation``."""
    if not set(NORMAL) <= set(names) or np.array_equal(rotation, np.eye(3)):
        return features
    columns = [names.index(name) for name in NORMAL]
    turned = features.copy()
    turned[..., columns] = features[..., columns] @ rotation.astype(features.dtype)
    return turned
