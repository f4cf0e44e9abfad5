"""A classifier behind a defence."""

from torch import Tensor

from ..models.victim import Victim
from .base import Defense


class DefendedVictim(Victim):
    """Verdicts use the defence's draws for ``seed``, which an attack never sees."""

    def __init__(self, victim: Victim, defense: Defense, seed: int) -> None:
        vars(self).update(vars(victim))
        self.defense, self.seed = defense, seed
        self.is_tuned = victim.is_tuned and defense.is_reentrant

    def logits(self, points: Tensor, clouds: Tensor) -> Tensor:
        return self._defended_logits(points, clouds, self.seed + 1)

    def verdict_logits(self, points: Tensor, clouds: Tensor) -> Tensor:
        return self._defended_logits(points, clouds, self.seed)

    def _defended_logits(self, points: Tensor, clouds: Tensor, seed: int) -> Tensor:
        return self.adapter(self.placed(self.defense(points, seed), clouds))
