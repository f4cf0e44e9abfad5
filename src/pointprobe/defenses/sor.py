"""Statistical outlier removal."""

from pydantic import Field
from torch import Tensor

from .. import geometry
from ..geometry import Clouds
from ..randomness import Draws
from ..settings import Settings
from .base import BATCHED, Defense, ModelBehind
from .dropping import Refill, remaining


class SOR(Defense):
    """Drops points that lie unusually far from their neighbours (Rusu et al. 2008).

    The defaults are the AdvPC paper's.

    Example:
        >>> import pointprobe as pp, torch
        >>> cloud = torch.cat([torch.rand(1, 99, 3), torch.full((1, 1, 3), 9.0)], dim=1)
        >>> pp.defenses.SOR(refill=False)(cloud).shape
        torch.Size([1, 99, 3])
    """

    class Options(Settings):
        k: int = Field(default=2, ge=1, description="How many neighbours give a point's spacing.")
        alpha: float = Field(
            default=1.1, ge=0, description="By how many deviations it may exceed the cloud's mean."
        )
        squared: bool = Field(default=False, description="Average the squared distances.")
        refill: Refill = True

    gradient = "kept"
    capabilities = BATCHED

    def defend_batch(self, points: Tensor, draws: Draws, model: ModelBehind | None) -> Clouds:
        options = self.options
        distances = geometry.widened(geometry.neighbour_distances(points.detach(), options.k))
        spacing = (distances.square() if options.squared else distances).sum(dim=2)
        mean = spacing.mean(dim=1, keepdim=True)
        deviation = (spacing - mean).square().mean(dim=1, keepdim=True).sqrt()
        # Ties stay, or an evenly spaced cloud would lose every point.
        limit = (mean + options.alpha * deviation).maximum(spacing.amin(dim=1, keepdim=True))
        return remaining(points, spacing <= limit, draws if options.refill else None)
