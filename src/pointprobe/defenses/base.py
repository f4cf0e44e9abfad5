"""What every defence is, and how the user's own becomes one."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from .. import geometry
from ..data.dataset import check_clouds
from ..errors import InputError
from ..geometry import Clouds
from ..models.modes import frozen
from ..randomness import seeded

# The model behind a defence, for versions [B, N, 3] of one cloud.
Classifier = Callable[[Tensor], Tensor]


class Defense(nn.Module):
    """Maps a batch [B, N, 3], or a list of clouds, to a batch or, if sizes differ, to a list.

    A cloud's random draws depend on ``seed`` and on the cloud itself, so it is treated alike
    alone, in any batch and after saving.
    """

    # How an adaptive attack's gradient passes. "exact": by autograd. "kept": likewise, through
    # what the defence chose to keep, as if that choice were fixed. "averaged": as "kept", over
    # several draws. "nearest": each output point passes its own to the nearest input point.
    gradient: Literal["exact", "kept", "averaged", "nearest"] = "exact"
    # Whether several threads may call it at once.
    is_reentrant = False

    def defend(self, cloud: Tensor, random: np.random.Generator) -> Tensor:
        """[N, 3] -> [M, 3], drawing from ``random`` alone."""
        raise NotImplementedError

    def defend_before(
        self, classifier: Classifier | None, cloud: Tensor, random: np.random.Generator
    ) -> Tensor:
        """As ``defend``, for a defence that consults the model behind it, if there is one."""
        return self.defend(cloud, random)

    def forward(
        self, points: Clouds, seed: int = 0, classifiers: Sequence[Classifier | None] = ()
    ) -> Clouds:
        check_clouds(points)
        pairs = zip(points, classifiers or [None] * len(points), strict=True)
        clouds = [self._defended(cloud, seed, classifier) for cloud, classifier in pairs]
        stackable = isinstance(points, Tensor) and len(geometry.indices_by_size(clouds)) == 1
        return torch.stack(clouds) if stackable else clouds

    def _defended(self, cloud: Tensor, seed: int, classifier: Classifier | None) -> Tensor:
        fingerprint = zlib.crc32(cloud.float().numpy(force=True).tobytes())
        result = self.defend_before(classifier, cloud, np.random.default_rng([seed, fingerprint]))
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
        declared: Any = getattr(function, "gradient", None)
        self.gradient = declared if declared in ("kept", "averaged", "nearest") else "exact"

    def defend(self, cloud: Tensor, random: np.random.Generator) -> Tensor:
        with frozen(self.function), seeded(int(random.integers(2**32))):
            given = cloud.detach() if self.gradient == "nearest" else cloud
            result = self.function(given[None].clone())
        return torch.as_tensor(result[0] if len(result) == 1 else result).to(cloud)


class Chain(Defense):
    """Several defences, one after another."""

    def __init__(self, *stages: Defense) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.is_reentrant = all(stage.is_reentrant for stage in stages)
        is_averaged = any(stage.gradient == "averaged" for stage in stages)
        self.gradient = "averaged" if is_averaged else "kept"

    def defend_before(
        self, classifier: Classifier | None, cloud: Tensor, random: np.random.Generator
    ) -> Tensor:
        for stage in self.stages:
            (cloud,) = stage([cloud], int(random.integers(2**32)), [classifier])
        return cloud


def remaining(cloud: Tensor, kept: np.ndarray, refill: np.random.Generator | None) -> Tensor:
    """The ``kept`` points; with ``refill``, after enough random repeats to restore the size."""
    if refill is not None:
        kept = np.concatenate([kept[refill.integers(len(kept), size=len(cloud) - len(kept))], kept])
    return cloud.index_select(0, torch.from_numpy(kept).to(cloud.device))
