"""The classifier that a generator is trained to fool."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.frames import Frame
from ..models.adapter import Adapter
from ..models.victim import Victim


@dataclass(frozen=True, eq=False)
class Opponent:
    adapter: Adapter
    class_names: tuple[str, ...]

    def logits(self, points: Tensor, clean: Tensor, frame: Frame | None) -> Tensor:
        """For ``points``, placed as the model would want ``clean`` to be."""
        victim = Victim(self.adapter, clean, frame)
        rows = torch.arange(len(points))
        return victim.logits(points.to(victim.device), rows).to(points.device)
