"""A classifier behind a defence."""

import torch
from torch import Tensor

from ..models.victim import Victim
from .base import Classifier, Defense

# The draws of a random defence over which each step of an attack averages.
_DRAWS = 2


class DefendedVictim(Victim):
    """Verdicts use the defence's draws for ``seed``, which an attack never sees."""

    def __init__(self, victim: Victim, defense: Defense, seed: int) -> None:
        vars(self).update(vars(victim))
        self.defense, self.seed = defense, seed
        self.is_tuned = victim.is_tuned and defense.is_reentrant

    def logits(self, points: Tensor, clouds: Tensor) -> Tensor:
        draws = range(1, 1 + (_DRAWS if self.defense.gradient == "averaged" else 1))
        logits = [self._defended_logits(points, clouds, self.seed + draw) for draw in draws]
        return torch.stack(logits).mean(dim=0)

    def verdict_logits(self, points: Tensor, clouds: Tensor) -> Tensor:
        return self._defended_logits(points, clouds, self.seed)

    def _defended_logits(self, points: Tensor, clouds: Tensor, seed: int) -> Tensor:
        defended = self.defense(points, seed, list(map(self._classifier, clouds)))
        return self.adapter(self.placed([self.fitted(x[None])[0] for x in defended], clouds))

    def _classifier(self, cloud: Tensor) -> Classifier:
        return lambda points: Victim.logits(self, points, cloud.expand(len(points)))
