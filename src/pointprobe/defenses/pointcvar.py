"""PointCVaR, from the classifier's input gradients alone."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from .. import geometry
from ..architectures.capabilities import Capabilities
from ..data import Dataset
from ..errors import InputError
from ..geometry import Clouds
from ..models import load_model
from ..models.modes import frozen
from ..models.probing import as_classifier
from ..randomness import Draws
from ..settings import Settings
from .base import BATCHED, Defense, ModelBehind
from .dropping import Drop, Refill, remaining

_JITTER, _NEIGHBOURS = 0.05, 20

Logits = Callable[[Tensor], Tensor]


class PointCVaR(Defense):
    """Drops the points to which the classifier's prediction is most sensitive (Li et al. 2024).

    A point's risk is the length of its cross-entropy gradient, normalised over the cloud.

    Example:
        >>> import pointprobe as pp, torch
        >>> pp.defenses.PointCVaR(model="pointnet", refill=False)(torch.rand(2, 100, 3)).shape
        torch.Size([2, 92, 3])
    """

    class Options(Settings):
        drop: Drop = 0.08
        copies: int = Field(default=5, ge=1, description="Jittered copies to average the risk on.")
        rounds: int = Field(default=1, ge=1, description="In how many rounds the points go.")
        spacing: float = Field(
            default=0.0, ge=0, description="The weight, in the risk, of distance from neighbours."
        )
        refill: Refill = True
        model: Any = Field(
            default=None, description="The model to consult, in place of the one behind it."
        )

    gradient = "kept"

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        model = self.options.model
        self.capabilities = BATCHED if model is None else Capabilities()
        if isinstance(model, str):
            self.options = self.options.changed(model=load_model(model))

    def defend_batch(self, points: Tensor, draws: Draws, model: ModelBehind | None) -> Clouds:
        if self.options.model is not None:
            own = as_classifier(self.options.model, points.shape[1])
            origin = own.origin(Dataset(points.detach()))
            with frozen(own.model):
                is_kept = self._safest(lambda x: own.attack_logits(x, origin, 0), points, draws)
        elif model:
            is_kept = self._safest(lambda x: model(x, slice(None)), points, draws)
        else:
            raise InputError("on its own, pointcvar needs a classifier: give it model=...")
        return remaining(points, is_kept, draws if self.options.refill else None)

    @torch.inference_mode(False)
    def _safest(self, logits: Logits, points: Tensor, draws: Draws) -> Tensor:
        points, (count, size, _) = points.detach().clone(), points.shape
        kept = torch.arange(size, device=points.device).expand(count, size)
        for done in range(1, self.options.rounds + 1):
            left = size - int(self.options.drop * size * done / self.options.rounds)
            risk = self._risk(logits, geometry.gather(points, kept), draws.branch(done))
            kept = kept.gather(1, risk.argsort(dim=1, stable=True)[:, :left].sort().values)
        return torch.zeros_like(points[..., 0], dtype=torch.bool).scatter(1, kept, True)

    def _risk(self, logits: Logits, points: Tensor, draws: Draws) -> Tensor:
        with torch.no_grad():
            predicted = logits(points).argmax(dim=-1).flatten()
        risk = geometry.widened(torch.zeros_like(points[..., 0]))
        for copy in range(self.options.copies):
            jitter = draws.branch(copy).uniform(-_JITTER, _JITTER, *points.shape[1:])
            jittered = (points + jitter).requires_grad_()
            with torch.enable_grad():
                loss = F.cross_entropy(logits(jittered).flatten(0, -2), predicted, reduction="sum")
                if not loss.requires_grad:
                    raise InputError("pointcvar needs a model with gradients")
                risk = risk + geometry.lengths(torch.autograd.grad(loss, jittered)[0], 2)[..., 0]
        risk = risk / geometry.lengths(risk, 1)
        if self.options.spacing:
            gaps = geometry.neighbour_distances(points, _NEIGHBOURS).sum(dim=2)
            risk = risk + self.options.spacing * gaps / geometry.lengths(gaps, 1)
        return risk
