"""Networks that learn to attack a victim in one pass."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from .. import geometry
from ..data import Dataset
from ..data.classes import number_of
from ..models import load_model
from ..models.modes import frozen
from .optimiser import adam, optimisers
from .recipe import (
    BatchSize,
    CriticRate,
    LearningRate,
    Recipe,
    SparseRecipe,
    Step,
    Turn,
    WeightDecay,
    labelled,
    logits_of,
    subset,
    with_clouds,
)

# LG-GAN's weights belong to a distance that is summed over this many clouds and points.
_PAPER_BATCH, _PAPER_POINTS = 8, 2048
# A higher cross-entropy earns nothing, or it would grow for ever as the cloud was blown up.
_FOOLED = 30


class LGGANRecipe(SparseRecipe):
    """A least-squares GAN, with a target drawn from the wrong classes for each cloud."""

    metric = "chamfer"
    needs_victim = True

    learning_rate: LearningRate = 2e-3
    critic_rate: CriticRate = 1e-5
    weight_decay: WeightDecay = 0.0
    batch_size: BatchSize = _PAPER_BATCH
    # In a few epochs, where the paper has a hundred, its weight of 100 leaves the victim unmoved.
    adversarial_weight: float = Field(default=700.0, ge=0, description="On fooling the victim.")
    targets: str | int | None = Field(
        default=None, description="The classes to aim at, as a+b. Few are learned much sooner."
    )

    def optimisers(self, model: Any) -> list[torch.optim.Optimizer]:
        share = self.critic_rate / self.learning_rate
        critic = adam(model.critic, share=share, betas=(0.5, 0.999))
        return [critic, *optimisers(model.generator, self.weight_decay, self.output_share)]

    def turns(self, model: Any, batch: Dataset, step: Step) -> Iterator[Turn]:
        points, labels = labelled(batch)
        if step.number == 0 and self.targets is not None:
            names = str(self.targets).split("+")
            aims = [number_of(name, batch.class_names, "the victim") for name in names]
            model.aims.zero_()[aims] = True
        points = subset(points, step.size)
        targets = model.wrong_classes(labels, torch.rand(len(labels), model.classes))
        made = model.perturb(points, targets)
        distance = _PAPER_BATCH * _PAPER_POINTS / 2 * (made - points).square().sum(dim=2).mean()
        missed = F.cross_entropy(
            logits_of(step.opponent, made, with_clouds(batch, points)), targets
        )
        with frozen(model.critic):
            unreal = (model.critic(made) - 1).square().mean()
            yield Turn(distance + self.adversarial_weight * missed + unreal, slice(1, None))
        of_real, of_made = model.critic(torch.cat([points, made.detach()])).chunk(2)
        yield Turn(((of_real - 1).square() + of_made.square()).mean() / 2, slice(1))

    def score(self, model: Any, points: Tensor, batch: Dataset) -> Tensor:
        draws = torch.rand(len(points), model.classes, generator=torch.Generator().manual_seed(0))
        targets = model.wrong_classes(labelled(batch)[1].to(points.device), draws)
        return geometry.chamfer(model.perturb(points, targets), points)


class LearnedAERecipe(Recipe):
    """The bundled auto-encoder, trained on with the relativistic loss of Naseer et al. (2019)."""

    metric = "chamfer"
    needs_victim = True

    learning_rate: LearningRate = 1e-4
    chamfer_weight: float = Field(
        default=300.0, ge=0, description="On the Chamfer distance from the clean cloud."
    )
    target: str | int | None = Field(default=None, description="The one class to aim at.")

    def prepare(self, model: Any) -> None:
        model.load_state_dict(load_model("autoencoder").state_dict())

    def optimisers(self, model: Any) -> list[torch.optim.Optimizer]:
        return [adam(model, betas=(0.9, 0.999))]

    def loss(self, model: Any, batch: Dataset, step: Step) -> Tensor:
        points, labels = labelled(batch)
        made = model(points)
        with torch.no_grad():
            before = logits_of(step.opponent, points, batch)
        change = logits_of(step.opponent, made, batch) - before
        if self.target is None:
            losses = F.cross_entropy(change, labels, reduction="none")
            loss = -losses.clamp(max=_FOOLED).mean()
        else:
            targets = torch.full_like(
                labels, number_of(self.target, batch.class_names, "the victim")
            )
            loss = F.cross_entropy(change, targets) + F.cross_entropy(-change, labels)
        return loss + self.chamfer_weight * geometry.chamfer(made, points).mean()

    def score(self, model: Any, points: Tensor, batch: Dataset) -> Tensor:
        return geometry.chamfer(model(points), points)
