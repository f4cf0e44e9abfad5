"""What a model's input takes from the clean cloud, so that no attack can change it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..data.frames import Frame, rotation_to_z
from .interface import Normalisation

# Float32 blurs a cloud that lies more than this many radii from zero.
_FAR = 100


@dataclass(frozen=True, eq=False)
class Origin:
    """The clean clouds [B, N, 3] from which a batch derives, and their placement for one model.

    ``placement`` [B, 4] is a shift and a scale into the model's normalisation, if it needs one.
    """

    clean: Tensor
    placement: Tensor | None = None

    @classmethod
    def of(cls, clean: Tensor, frame: Frame | None, normalisation: Normalisation) -> "Origin":
        if normalisation in ("centroid", "cube"):
            placement = torch.stack([_fitted(cloud, normalisation) for cloud in clean.detach()])
        elif normalisation == "original" and frame is not None:
            shifts = frame.centres @ rotation_to_z(frame.up)
            placement = torch.from_numpy(np.column_stack([shifts, frame.scales]))
            if (np.abs(shifts).max(axis=1) <= _FAR * frame.scales).all():
                placement = placement.float()
        else:
            return cls(clean)
        return cls(clean, placement.to(clean.device))

    def __getitem__(self, rows: Tensor | slice | list[int]) -> "Origin":
        return Origin(self.clean[rows], None if self.placement is None else self.placement[rows])

    @property
    def needs_float64(self) -> bool:
        return self.placement is not None and self.placement.dtype == torch.float64

    def placed(self, points: Tensor) -> Tensor:
        if self.placement is None:
            return points
        shifts, scales = self.placement[:, None].split([3, 1], dim=2)
        return points * scales + shifts


def _fitted(cloud: Tensor, normalisation: Normalisation) -> Tensor:
    if normalisation == "centroid":
        centre = cloud.mean(dim=0)
        extent = (cloud - centre).norm(dim=1).max()
    else:
        centre = (cloud.amin(dim=0) + cloud.amax(dim=0)) / 2
        extent = (cloud - centre).abs().max()
    return torch.cat([-centre, centre.new_ones(1)]) / extent.clamp(min=1e-12)
