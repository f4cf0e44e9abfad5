"""PointCVaR (Li et al. 2024), from the classifier's input gradients alone."""

from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from .. import geometry
from ..errors import InputError
from ..models import load_model
from ..models.victim import borrowed
from ..settings import checked_arguments
from .base import Classifier, Defense, remaining

_JITTER, _NEIGHBOURS = 0.05, 20


class PointCVaR(Defense):
    """Drops the points to which the classifier's prediction is most sensitive.

    A point's risk is the length of its cross-entropy gradient over jittered ``copies``, plus
    ``spacing`` times its distance from its neighbours; each is normalised over the cloud. It
    consults the model behind it, or else ``model``.
    """

    gradient = "kept"

    @checked_arguments
    def __init__(
        self,
        *,
        drop: Annotated[float, Field(ge=0, lt=1)] = 0.08,
        copies: PositiveInt = 5,
        rounds: PositiveInt = 1,
        spacing: NonNegativeFloat = 0.0,
        refill: bool = True,
        model: Any = None,
    ) -> None:
        super().__init__()
        self.drop, self.copies, self.rounds = drop, copies, rounds
        self.spacing, self.refill, self.is_reentrant = spacing, refill, model is None
        # In a tuple, so that switching this module's mode leaves the caller's model alone.
        self.models = (
            () if model is None else (load_model(model) if isinstance(model, str) else model,)
        )

    def defend_before(
        self, classifier: Classifier | None, cloud: Tensor, random: np.random.Generator
    ) -> Tensor:
        if self.models:
            with borrowed(self.models[0], cloud.detach()[None]) as own:
                kept = self._safest(
                    lambda x: own.logits(x, torch.zeros(len(x)).long()), cloud, random
                )
        elif classifier:
            kept = self._safest(classifier, cloud, random)
        else:
            raise InputError("on its own, pointcvar needs a classifier: give it model=...")
        return remaining(cloud, kept.numpy(force=True), random if self.refill else None)

    @torch.inference_mode(False)
    def _safest(self, classifier: Classifier, cloud: Tensor, random: np.random.Generator) -> Tensor:
        cloud, kept = cloud.detach().clone(), torch.arange(len(cloud), device=cloud.device)
        for done in range(1, self.rounds + 1):
            left = len(cloud) - int(self.drop * len(cloud) * done / self.rounds)
            risk = self._risk(classifier, cloud[kept], random)
            kept = kept[risk.argsort(stable=True)[:left].sort().values]
        return kept

    def _risk(self, classifier: Classifier, cloud: Tensor, random: np.random.Generator) -> Tensor:
        jitter = random.uniform(-_JITTER, _JITTER, (self.copies, *cloud.shape))
        copies = (cloud + torch.from_numpy(jitter).to(cloud)).requires_grad_()
        with torch.no_grad():
            predicted = classifier(cloud[None]).argmax(dim=1).expand(self.copies)
        with torch.enable_grad():
            loss = F.cross_entropy(classifier(copies), predicted)
            if not loss.requires_grad:
                raise InputError("pointcvar needs a model with gradients")
            (gradient,) = torch.autograd.grad(loss, copies)
        risk = F.normalize(gradient.norm(dim=2).mean(dim=0), dim=0, eps=1e-30)
        if self.spacing:
            gaps = geometry.neighbour_distances(cloud[None], _NEIGHBOURS)[0].sum(dim=1)
            risk = risk + self.spacing * F.normalize(gaps, dim=0)
        return risk
