"""What a model's input takes from the clean cloud, so that no attack can change it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..data.frames import Frame, rotation_to_z
from ..data.inheritance import inherited
from ..errors import InputError
from .interface import Normalisation

# Float32 blurs a cloud that lies more than this many radii from zero.
_FAR = 100


@dataclass(frozen=True, eq=False)
class Origin:
    """The clean clouds [B, N, 3] from which a batch derives, and their placement for one model.

    ``placement`` [B, 4] is a shift and a scale into the model's normalisation, if it needs one.
    ``features`` [B, N, F] are those of the clean points that the model takes, if it takes any.
    A segmenter may have ``categories`` [B], and the ``parts`` [B, K] among which it must choose.
    """

    clean: Tensor
    placement: Tensor | None = None
    features: Tensor | None = None
    categories: Tensor | None = None
    parts: Tensor | None = None

    @classmethod
    def of(cls, clean: Tensor, frame: Frame | None, normalisation: Normalisation) -> "Origin":
        if normalisation in ("centroid", "cube", "cube-centroid"):
            placement = torch.stack([_fitted(cloud, normalisation) for cloud in clean.detach()])
        elif normalisation == "original" and frame is not None:
            shifts = frame.centres @ rotation_to_z(frame.up)
            placement = torch.from_numpy(np.column_stack([shifts, frame.scales]))
            if (np.abs(shifts).max(axis=1) <= _FAR * frame.scales).all():
                placement = placement.float()
        else:
            return cls(clean)
        if placement.dtype == torch.float64 and clean.is_mps:
            raise InputError(
                "the data's own coordinates need float64, which MPS lacks; use the CPU"
            )
        return cls(clean, placement.to(clean.device))

    def __getitem__(self, rows: Tensor | slice | list[int]) -> "Origin":
        parts = self.placement, self.features, self.categories, self.parts
        return Origin(self.clean[rows], *(None if part is None else part[rows] for part in parts))

    def with_features(self, points: Tensor, keeps_order: bool = True) -> Tensor:
        """``points`` [B, M, 3], followed by the features that they inherit from the clean ones."""
        if self.features is None:
            return points
        return torch.cat([points, inherited(points, self.clean, self.features, keeps_order)], dim=2)

    @property
    def needs_float64(self) -> bool:
        return self.placement is not None and self.placement.dtype == torch.float64

    def placed(self, points: Tensor) -> Tensor:
        if self.placement is None:
            return points
        shifts, scales = self.placement[:, None].split([3, 1], dim=2)
        placed = points[..., :3] * scales + shifts
        return placed if points.shape[2] == 3 else torch.cat([placed, points[..., 3:]], dim=2)


def _fitted(cloud: Tensor, normalisation: Normalisation) -> Tensor:
    centre = (
        (cloud.amin(dim=0) + cloud.amax(dim=0)) / 2
        if normalisation == "cube"
        else cloud.mean(dim=0)
    )
    offsets = cloud - centre
    extent = offsets.norm(dim=1).max() if normalisation == "centroid" else offsets.abs().max()
    return torch.cat([-centre, centre.new_ones(1)]) / extent.clamp(min=1e-12)
