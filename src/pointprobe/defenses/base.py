"""What every defence is, and how the user's own becomes one."""

import zlib
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from .. import geometry
from ..data.dataset import check_clouds
from ..errors import InputError
from ..geometry import Clouds
from ..models.borrowing import frozen, seeded


class Defense(nn.Module):
    """Maps a batch [B, N, 3], or a list of clouds, to a batch or, if sizes differ, to a list.

    A cloud's random draws depend on ``seed`` and on the cloud itself, so it is treated alike
    alone, in any batch and after saving.
    """

    # "exact" leaves gradients to autograd. "nearest" is for steps that have none: each output
    # point passes its gradient to the nearest input point.
    gradient: Literal["exact", "nearest"] = "exact"
    # Whether several threads may call it at once.
    is_reentrant = False

    def defend(self, cloud: Tensor, random: np.random.Generator) -> Tensor:
        """[N, 3] -> [M, 3], drawing from ``random`` alone."""
        raise NotImplementedError

    def forward(self, points: Clouds, seed: int = 0) -> Clouds:
        check_clouds(points)
        clouds = [self._defended(cloud, seed) for cloud in points]
        stackable = isinstance(points, Tensor) and len(geometry.indices_by_size(clouds)) == 1
        return torch.stack(clouds) if stackable else clouds

    def _defended(self, cloud: Tensor, seed: int) -> Tensor:
        fingerprint = zlib.crc32(cloud.float().numpy(force=True).tobytes())
        result = self.defend(cloud, np.random.default_rng([seed, fingerprint]))
        if result.ndim != 2 or result.shape[1] != 3 or not len(result):
            raise InputError(f"the defence returned {list(result.shape)} for a cloud, not [M, 3]")
        if cloud.requires_grad and (self.gradient == "nearest" or not result.requires_grad):
            sources = cloud[geometry.nearest_point(result[None], cloud[None])[0]]
            return result.detach() + (sources - sources.detach())
        return result


class OwnDefense(Defense):
    """Any module or function from [1, N, 3] to one cloud. The global generators are seeded."""

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.function = function
        self.gradient = "nearest" if getattr(function, "gradient", None) == "nearest" else "exact"

    def defend(self, cloud: Tensor, random: np.random.Generator) -> Tensor:
        with frozen(self.function), seeded(int(random.integers(2**32))):
            given = cloud.detach() if self.gradient == "nearest" else cloud
            result = self.function(given[None].clone())
        return torch.as_tensor(result[0] if len(result) == 1 else result).to(cloud)


def refilled(cloud: Tensor, kept: Tensor, random: np.random.Generator) -> Tensor:
    """The ``kept`` points, after enough random repeats of them to restore the cloud's size."""
    repeats = torch.from_numpy(random.integers(len(kept), size=len(cloud) - len(kept)))
    return cloud[torch.cat([kept[repeats], kept])]
