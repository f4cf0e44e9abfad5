"""The one frame in which budgets, attacks and defences live: z up, within the unit sphere."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot
from statistics import median

import numpy as np
import torch
from torch import Tensor

from ..errors import look_up
from ..geometry import Clouds

# An array [n, N, 3], or arrays [N, 3] that may differ in size.
Arrays = np.ndarray | Sequence[np.ndarray]

# Rotations that take each up axis to z; rows are multiplied from the right.
_TO_Z_UP = {
    "x": np.array([[0.0, 0, 1], [0, 1, 0], [-1, 0, 0]]),
    "y": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
    "z": np.eye(3),
}

# The units that data and budgets may be in.
METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}


def rotation_to_z(up: str) -> np.ndarray:
    return look_up("up axis", up, _TO_Z_UP)


@dataclass(frozen=True, eq=False)
class Frame:
    """How each cloud came into the frame: ``(original - centre) @ rotation_to_z(up) / scale``."""

    up: str
    centres: np.ndarray  # [n, 3] float64
    scales: np.ndarray  # [n] float64

    @classmethod
    def identity(cls, count: int, up: str = "z") -> "Frame":
        return cls(up, np.zeros((count, 3)), np.ones(count))

    @classmethod
    def fitting(cls, clouds: Arrays, up: str) -> "Frame":
        """Centre each cloud on its bounding box and scale it to touch the unit sphere."""
        centres, radii = np.empty((len(clouds), 3)), np.empty(len(clouds))
        for index, cloud in enumerate(clouds):
            axes = np.array(cloud.T, float, order="C")  # NumPy reduces along rows far faster.
            centres[index] = (axes.min(axis=1) + axes.max(axis=1)) / 2
            axes -= centres[index, :, None]
            radii[index] = np.einsum("cn,cn->n", axes, axes).max() ** 0.5
        return cls(up, centres, np.where(radii > 0, radii, 1))

    @classmethod
    def join(cls, frames: Sequence["Frame"]) -> "Frame":
        """Where the up axes differ, the original axes are taken to be the upright ones."""
        if len({frame.up for frame in frames}) > 1:
            frames = [cls("z", f.centres @ rotation_to_z(f.up), f.scales) for f in frames]
        centres, scales = zip(*((frame.centres, frame.scales) for frame in frames), strict=True)
        return cls(frames[0].up, np.concatenate(centres), np.concatenate(scales))

    def __getitem__(self, index: np.ndarray) -> "Frame":
        return Frame(self.up, self.centres[index], self.scales[index])

    def enter(self, clouds: Arrays) -> Clouds:
        """Original clouds in the frame, as float32. They are centred in float64."""
        if self.up == "z" and not self.centres.any() and (self.scales == 1).all():
            return as_clouds(clouds)
        rotation = rotation_to_z(self.up)
        return as_clouds(
            [
                ((cloud - centre) @ (rotation / scale)).astype(np.float32)
                for cloud, centre, scale in zip(clouds, self.centres, self.scales, strict=True)
            ]
        )

    def leave(self, clouds: Clouds) -> list[np.ndarray]:
        """Clouds back in their original axes and units, as float64."""
        rotation = rotation_to_z(self.up).T
        return [
            cloud.numpy(force=True) @ (rotation * scale) + centre
            for cloud, centre, scale in zip(clouds, self.centres, self.scales, strict=True)
        ]


def as_clouds(arrays: Arrays) -> Clouds:
    """Float32 tensors: one batch if the sizes agree, and otherwise a list."""
    if isinstance(arrays, np.ndarray) or len(set(map(len, arrays))) == 1:
        return torch.from_numpy(np.ascontiguousarray(arrays, np.float32))
    return [torch.from_numpy(np.ascontiguousarray(cloud, np.float32)) for cloud in arrays]


def is_normalised(clouds: Arrays) -> bool:
    """Whether a set already fills the unit sphere from about its middle, as benchmarks do.

    Up to 100 evenly spaced clouds decide.
    """
    sample = [np.asarray(cloud, float) for cloud in clouds[:: -(-len(clouds) // 100)]]
    radii = [(np.square(cloud) @ np.ones(3)).max() ** 0.5 for cloud in sample]
    middles = [hypot(*np.ones(len(cloud)) @ cloud) / len(cloud) for cloud in sample]
    return bool(max(radii) <= 1.01 and median(radii) >= 0.9 and median(middles) <= 0.5)


def turned(points: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Clouds [B, N, 3] as the usual ModelNet40 archive has them.

    Each gets a random quarter turn about z, and is centred on its centroid and scaled to touch
    the unit sphere.
    """
    quarter = torch.tensor([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]])
    turns = torch.stack([quarter.matrix_power(count) for count in range(4)])
    return centred(points @ turns[torch.randint(4, (len(points),), generator=generator)].to(points))


def centred(points: Tensor) -> Tensor:
    """Clouds [B, N, 3] on their centroids, and scaled to touch the unit sphere."""
    points = points - points.mean(dim=1, keepdim=True)
    return points / points.norm(dim=2).amax(dim=1).clamp(min=1e-12)[:, None, None]
