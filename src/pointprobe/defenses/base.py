"""What every defence is, and how the user's own becomes one."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from .. import geometry
from ..architectures.capabilities import Capabilities, capabilities_of
from ..data.dataset import check_clouds
from ..errors import InputError
from ..geometry import Clouds
from ..models.modes import frozen
from ..randomness import Draws, seeded
from ..settings import Settings, with_settings

# The model behind a defence: logits for versions [R, M, 3] of some rows of the batch.
ModelBehind = Callable[[Tensor, slice], Tensor]
# What the built-in defences promise.
BATCHED = Capabilities(thread_safe=True, batch_invariant=True)


class Defense(nn.Module):
    """A module from clouds to clouds, to put before a model.

    A subclass declares its settings as the fields of a nested ``Options``, and writes ``defend``
    for one cloud or ``defend_batch`` for many. A cloud's random draws depend on the seed and on the
    cloud itself, so it is treated alike alone, in any batch and after saving.

    ``gradient`` says how an adaptive attack gets through. "exact": by autograd. "kept": likewise,
    as if the choice of what to keep were fixed. "averaged": as "kept", over several draws.
    "nearest": each output point passes its gradient to the nearest input point.

    Before a segmenter, each point gets the prediction of the nearest point that is returned, or
    with ``keeps_order`` that of the point in its own row.

    Shapes:
        A batch [B, N, 3], or a list of clouds, gives a batch or, if sizes differ, a list.

    Example:
        >>> import pointprobe as pp, torch
        >>> class Jitter(pp.defenses.Defense):
        ...     gradient = "averaged"
        ...     def defend(self, cloud, random):
        ...         return cloud + torch.tensor(random.normal(0, 0.01, cloud.shape)).to(cloud)
        >>> Jitter()(torch.zeros(2, 100, 3), seed=0).shape
        torch.Size([2, 100, 3])
    """

    Options: ClassVar[type[Any]] = Settings
    gradient: Literal["exact", "kept", "averaged", "nearest"] = "exact"
    capabilities = Capabilities()
    keeps_order = False

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.options = self.Options(**settings)

    def __init_subclass__(cls) -> None:
        cls.__doc__ = with_settings(cls.__doc__, cls.Options)

    def defend(self, cloud: Tensor, random: np.random.Generator) -> Tensor:
        """[N, 3] -> [M, 3], drawing from ``random`` alone."""
        raise NotImplementedError

    def defend_batch(self, points: Tensor, draws: Draws, model: ModelBehind | None) -> Clouds:
        """[B, N, 3] -> a cloud for each. ``model`` is the one behind the defence, if any is."""
        randoms = map(np.random.default_rng, draws.seeds())
        return [self.defend(cloud, random) for cloud, random in zip(points, randoms, strict=True)]

    def forward(self, points: Clouds, seed: int = 0) -> Clouds:
        check_clouds(points)

        def defended(batch: Tensor) -> Any:
            return self.apply_to(batch, Draws.by_content(seed, batch).branch(0), None)

        clouds = geometry.map_sizes(defended, points)
        return clouds if isinstance(points, Tensor) else list(clouds)

    def apply_to(self, points: Tensor, draws: Draws, model: ModelBehind | None) -> Clouds:
        """``defend_batch``, checked, stacked where sizes agree, and with a gradient."""
        clouds = self.defend_batch(points, draws, model)
        if not isinstance(clouds, Tensor):
            for cloud in clouds:
                if cloud.ndim != 2 or cloud.shape[1] != 3 or not len(cloud):
                    shape = list(cloud.shape)
                    raise InputError(f"the defence returned {shape} for a cloud, not [M, 3]")
            clouds = geometry.stacked(clouds)
        if isinstance(clouds, Tensor):
            return self._with_gradient(points, clouds)
        pairs = zip(points, clouds, strict=True)
        return [self._with_gradient(before[None], after[None])[0] for before, after in pairs]

    def _with_gradient(self, before: Tensor, after: Tensor) -> Tensor:
        if not before.requires_grad or (after.requires_grad and self.gradient != "nearest"):
            return after
        sources = geometry.gather(before, geometry.nearest_point(after, before))
        return after.detach() + (sources - sources.detach())


class OwnDefense(Defense):
    """Any module or function from [1, N, 3] to one cloud. The global generators are seeded."""

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.function = function
        declared: Any = getattr(function, "gradient", None)
        self.gradient = declared if declared in ("kept", "averaged", "nearest") else "exact"
        self.keeps_order = getattr(function, "keeps_order", False) is True

    def defend(self, cloud: Tensor, random: np.random.Generator) -> Tensor:
        with frozen(self.function), seeded(int(random.integers(2**32))):
            given = cloud.detach() if self.gradient == "nearest" else cloud
            result = self.function(given[None].clone())
        return torch.as_tensor(result[0] if len(result) == 1 else result).to(cloud)


class Chain(Defense):
    """Several defences, one after another."""

    def __init__(self, *stages: Defense) -> None:
        super().__init__()
        self.stages: Any = nn.ModuleList(stages)
        is_batched = all(capabilities_of(stage).batch_invariant for stage in stages)
        self.capabilities = BATCHED if is_batched else Capabilities()
        self.keeps_order = all(stage.keeps_order for stage in stages)
        is_averaged = any(stage.gradient == "averaged" for stage in stages)
        self.gradient = "averaged" if is_averaged else "kept"

    def defend_batch(self, points: Tensor, draws: Draws, model: ModelBehind | None) -> Clouds:
        clouds: Clouds = points
        for place, stage in enumerate(self.stages):
            own = draws.branch(place)
            if isinstance(clouds, Tensor):
                clouds = stage.apply_to(clouds, own, model)
            else:
                clouds = [
                    stage.apply_to(cloud[None], own[row : row + 1], _for_row(model, row))[0]
                    for row, cloud in enumerate(clouds)
                ]
        return clouds


def _for_row(model: ModelBehind | None, row: int) -> ModelBehind | None:
    return None if model is None else lambda points, _: model(points, slice(row, row + 1))
