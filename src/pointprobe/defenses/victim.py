"""A classifier behind a defence."""

import torch
from torch import Tensor

from .. import geometry
from ..models.network import Network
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
        return self.adapter(self.placed([self._fitted(cloud) for cloud in defended], clouds))

    def _classifier(self, cloud: Tensor) -> Classifier:
        def logits(points: Tensor) -> Tensor:
            fitted = torch.stack(list(map(self._fitted, points)))
            return Victim.logits(self, fitted, cloud.expand(len(points)))

        return logits

    def _fitted(self, cloud: Tensor) -> Tensor:
        """Thinned or repeated, for a model that takes only one number of points."""
        wanted = self.adapter.interface.points
        if not wanted or wanted == len(cloud) or isinstance(self.adapter.model, Network):
            return cloud
        order = geometry.farthest_points(cloud[None], wanted)[0]
        return cloud[order[torch.arange(wanted) % len(order)]]
