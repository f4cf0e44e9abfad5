"""A generator of aligned shapes also serves data that faces every way, by turning its samples."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...architectures.gan import GAN
from ...data.frames import turned
from .realism import outlines, remoteness

_SAMPLES, _REAL = 32, 64
# Data is in the turned frame if aligning it leaves at most the share _NEARER of the distance to
# samples, for at least the share _MANY of its clouds. Aligned data has a few that lie askew too.
_NEARER, _MANY = 0.7, 0.3


@dataclass(frozen=True, eq=False)
class Facing:
    """Takes the clouds of one class between a generator's frame and the data's."""

    # The outlines of some samples, where the frames differ.
    samples: Tensor | None = None

    @classmethod
    def between(cls, gan: GAN, own_class: int, real: Tensor) -> "Facing":
        samples, real = outlines(gan.sample(torch.full((_SAMPLES,), own_class))), real[:_REAL]
        before, after = (
            remoteness(outlines(x), samples) for x in (real, cls(samples).inward(real))
        )
        return cls(samples if (after < _NEARER * before).float().mean() >= _MANY else None)

    @property
    def turns(self) -> bool:
        return self.samples is not None

    def outward(self, clouds: Tensor, seed: int) -> Tensor:
        return turned(clouds, torch.Generator().manual_seed(seed)) if self.turns else clouds

    def inward(self, clouds: Tensor) -> Tensor:
        """Centred on their boxes, and each at the quarter turn that is most like the samples."""
        if self.samples is None:
            return clouds
        clouds = clouds - (clouds.amin(dim=1, keepdim=True) + clouds.amax(dim=1, keepdim=True)) / 2
        turns = [clouds / clouds.norm(dim=2).amax(dim=1).clamp(min=1e-12)[:, None, None]]
        for _ in range(3):
            x, y, z = turns[-1].unbind(2)
            turns.append(torch.stack([-y, x, z], dim=2))
        best = torch.stack([remoteness(outlines(x), self.samples) for x in turns]).argmin(dim=0)
        return torch.stack(turns)[best, torch.arange(len(clouds))]
