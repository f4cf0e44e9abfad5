"""AdvPC, as its paper defines it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from ...architectures.autoencoder import AutoEncoder
from ...architectures.capabilities import capabilities_of
from ...models.loading import load_network
from ...models.modes import frozen
from ..core.task import Task
from ..engine.gradient import GradientAttack
from ..engine.views import View, direct_view

Gamma = Annotated[float, Field(ge=0, le=1, description="The reconstruction's share of the loss.")]


class AdvPC(GradientAttack):
    """AdvPC (Hamdi et al. 2020): fools the model on the cloud and on its reconstruction.

    That helps the cloud transfer to other models. With ``gamma=0`` it is ``Adv3D``.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.AdvPC(gamma=0.25)
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.18)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "advpc"

    gamma: Gamma = 0.25
    autoencoder: str | Path | Callable[..., Tensor] = Field(
        default="autoencoder",
        description="A bundled name, a weight file, or a module from [B, N, 3] to [B, M, 3].",
    )

    def inert(self) -> dict[str, str]:
        return super().inert() | ({} if self.gamma else {"autoencoder": "with gamma=0"})

    @property
    def has_several_views(self) -> bool:
        return self.gamma > 0

    def reconstructor(self, device: torch.device | None = None) -> Callable[..., Tensor] | None:
        if not self.gamma:
            return None
        if callable(self.autoencoder):
            return self.autoencoder
        return load_network(self.autoencoder, AutoEncoder, "an auto-encoder").to(device)

    def helpers(self) -> dict[str, Any]:
        return {"autoencoder": self.reconstructor()} if self.gamma else {}

    def typical_passes(self) -> float:
        return super().typical_passes() * (2 if self.gamma else 1)

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        direct, autoencoder = direct_view(1 - self.gamma), self.reconstructor(task.points.device)
        if autoencoder is None:
            yield [direct]
            return
        rebuilt = View(
            lambda points, _: autoencoder(points),
            self.gamma,
            relaxed=True,
            keeps_order=False,
            thread_safe=capabilities_of(autoencoder).thread_safe,
        )
        with frozen(autoencoder):
            yield [direct, rebuilt]
