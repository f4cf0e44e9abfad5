"""The classes of points in ShapeNet-Part, SemanticKITTI and LAS."""

from collections.abc import Sequence

import numpy as np

from .point_labels import IGNORED

# Each category's number of parts (Yi et al. 2016). The parts are numbered on through all of them.
SHAPENET_PARTS = {
    "airplane": 4, "bag": 2, "cap": 2, "car": 4, "chair": 4, "earphone": 3, "guitar": 3,
    "knife": 2, "lamp": 4, "laptop": 2, "motorbike": 6, "mug": 2, "pistol": 3, "rocket": 3,
    "skateboard": 3, "table": 3,
}  # fmt: skip
_SHAPENET_OWNERS = np.repeat(np.arange(len(SHAPENET_PARTS)), list(SHAPENET_PARTS.values()))

# The 19 classes that the benchmark scores (Behley et al. 2019), with the files' numbers for each.
_KITTI_NUMBERS = {
    "car": (10, 252), "bicycle": (11,), "motorcycle": (15,), "truck": (18, 258),
    "other-vehicle": (13, 16, 20, 256, 257, 259), "person": (30, 254), "bicyclist": (31, 253),
    "motorcyclist": (32, 255), "road": (40, 60), "parking": (44,), "sidewalk": (48,),
    "other-ground": (49,), "building": (50,), "fence": (51,), "vegetation": (70,), "trunk": (71,),
    "terrain": (72,), "pole": (80,), "traffic-sign": (81,),
}  # fmt: skip
KITTI_CLASSES = tuple(_KITTI_NUMBERS)
# The labels of the sequences from 11 on are secret, so the field reports on sequence 8.
KITTI_SPLITS = {"train": [f"{n:02}" for n in range(11) if n != 8], "test": ["08"]}

# By their codes in LAS 1.4.
_LAS_CLASSES = (
    "never-classified", "unclassified", "ground", "low-vegetation", "medium-vegetation",
    "high-vegetation", "building", "low-noise", "key-point", "water", "rail", "road-surface",
    "overlap", "wire-guard", "wire-conductor", "transmission-tower", "wire-connector",
    "bridge-deck", "high-noise",
)  # fmt: skip


def shapenet_part_names(categories: Sequence[str] = tuple(SHAPENET_PARTS)) -> tuple[str, ...]:
    """All 50, as ``chair/1`` to ``chair/4``, under the given names of the 16 categories."""
    pairs = zip(categories, SHAPENET_PARTS.values(), strict=True)
    return tuple(f"{name}/{part + 1}" for name, count in pairs for part in range(count))


def first_shapenet_part(category: str) -> int:
    return shapenet_part_names().index(f"{category.lower()}/1")


def is_shapenet_part(categories: np.ndarray, point_labels: np.ndarray) -> bool:
    """Whether each of ``point_labels`` [n, N] is ShapeNet-Part's for its cloud's category [n]."""
    if point_labels.min() < 0 or point_labels.max() >= len(_SHAPENET_OWNERS):
        return False
    return bool(categories.any() and (categories == _SHAPENET_OWNERS[point_labels].T).all())


def kitti_labels(words: np.ndarray) -> np.ndarray:
    """From the uint32 of a .label file, whose upper half is an instance's number."""
    table = np.full(2**16, IGNORED)
    for label, numbers in enumerate(_KITTI_NUMBERS.values()):
        table[list(numbers)] = label
    return table[words & 0xFFFF]


def las_names(highest: int) -> tuple[str, ...]:
    return _LAS_CLASSES + tuple(map(str, range(len(_LAS_CLASSES), highest + 1)))
