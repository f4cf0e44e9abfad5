"""Built-in synthetic shapes, so that everything runs with no data and no network."""

from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor

from .. import modelnet
from ..dataset import Dataset
from ..frames import Frame
from ..sampling import sample_surface
from .objects import OBJECTS

NAME = "shapes"
CLASS_NAMES = tuple(OBJECTS)
SPLIT_SIZES = {"test": 50, "validation": 50, "train": 1000}


def mesh(name: str, random: np.random.Generator) -> np.ndarray:
    """One object of the named class, as triangles [T, 3, 3]."""
    return np.concatenate(OBJECTS[name](random.uniform))


def shapes(
    count: int, points: int = 1024, seed: int = 0, split: str = "test", classes: Sequence[str] = ()
) -> Dataset:
    """``count`` clouds, the classes in turn, labelled with ModelNet40's class numbers."""
    names = list(islice(cycle(classes or CLASS_NAMES), count))
    clouds = np.empty((count, points, 3))
    for index, name in enumerate(names):
        random = np.random.default_rng([seed, list(SPLIT_SIZES).index(split), index])
        clouds[index] = sample_surface(mesh(name, random), points, random)
    return Dataset(
        Frame.fitting(clouds, "z").enter(clouds),
        torch.tensor([modelnet.CLASS_NAMES.index(name) for name in names]),
        tuple(f"synthetic_{name}_{index}" for index, name in enumerate(names)),
        modelnet.CLASS_NAMES,
        name=NAME,
        synthetic=True,
    )


def probe_clouds(count: int, points: int) -> Tensor:
    """A batch [count, points, 3] on which to try out a model."""
    return torch.as_tensor(shapes(count, points).points)
