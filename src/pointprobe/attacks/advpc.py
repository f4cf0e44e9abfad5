"""AdvPC (Hamdi et al. 2020)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from pydantic import Field
from torch import Tensor

from ..architectures.autoencoder import AutoEncoder
from ..models.modes import frozen
from ..models.loading import load_network
from .base import Task
from .budgets import Budget
from .gradient import GradientAttack
from .losses import View, direct_view


class AdvPC(GradientAttack):
    """Fools the classifier on the cloud and on its reconstruction, which helps it transfer.

    ``gamma`` is the reconstruction's share of the loss; 0 gives ``Adv3D``. ``autoencoder`` is a
    bundled name, a weight file, or a module from [B, N, 3] to [B, M, 3].
    """

    name = "advpc"

    gamma: float = Field(default=0.25, ge=0, le=1)
    autoencoder: str | Path | Callable[..., Tensor] = "autoencoder"

    def load_autoencoder(self, device: torch.device | None = None) -> Callable[[Tensor], Tensor]:
        if callable(self.autoencoder):
            return self.autoencoder
        return load_network(self.autoencoder, AutoEncoder, "an auto-encoder").to(device)

    def typical_passes(self) -> float:
        return super().typical_passes() * (2 if self.gamma else 1)

    def check(self, budgets: Sequence[Budget | None]) -> None:
        super().check(budgets)
        if self.gamma:
            self.load_autoencoder()

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        direct = direct_view(1 - self.gamma)
        if self.gamma == 0:
            yield [direct]
            return
        autoencoder = self.load_autoencoder(task.points.device)
        with frozen(autoencoder):
            is_ours = isinstance(autoencoder, AutoEncoder)
            yield [direct, View(autoencoder, self.gamma, targeted=False, is_reentrant=is_ours)]
