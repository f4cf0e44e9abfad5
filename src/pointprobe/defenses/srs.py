"""Simple random sampling."""

from torch import Tensor

from ..geometry import Clouds
from ..randomness import Draws
from ..settings import Settings
from .base import BATCHED, Defense, ModelBehind
from .dropping import Drop, Refill, remaining


class SRS(Defense):
    """Drops a random share of the points (Zhou et al. 2019): 0.1 in AdvPC, 0.2 in AdvGCGAN.

    Example:
        >>> import pointprobe as pp, torch
        >>> pp.defenses.SRS(drop=0.2, refill=False)(torch.rand(2, 100, 3)).shape
        torch.Size([2, 80, 3])
    """

    class Options(Settings):
        drop: Drop = 0.1
        refill: Refill = True

    gradient = "averaged"
    capabilities = BATCHED

    def defend_batch(self, points: Tensor, draws: Draws, model: ModelBehind | None) -> Clouds:
        size = points.shape[1]
        is_kept = draws.permutation(size) >= int(self.options.drop * size)
        return remaining(points, is_kept, draws.branch(1) if self.options.refill else None)
