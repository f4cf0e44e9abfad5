"""The classifier that a generator is trained to fool."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..data.frames import Frame
from ..defenses import Defense
from ..defenses.victim import DefendedVictim
from ..models.adapter import Adapter
from ..models.victim import Victim


@dataclass(frozen=True, eq=False)
class Opponent:
    adapter: Adapter
    class_names: tuple[str, ...]
    defense: Defense | None = field(default=None, kw_only=True)

    def logits(self, points: Tensor, clean: Tensor, frame: Frame | None) -> Tensor:
        """For ``points``, placed as the model would want ``clean`` to be."""
        victim = Victim(self.adapter, clean, frame)
        if self.defense:
            victim = DefendedVictim(victim, self.defense, int(torch.randint(2**31, ())))
        rows = torch.arange(len(points))
        return victim.logits(points.to(victim.device), rows).to(points.device)
