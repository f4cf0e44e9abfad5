"""AdvGCGAN's second stage: the generator of one class learns to fool a victim."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from .. import geometry
from ..architectures.gan import GAN
from ..attacks.core.criteria import criterion_for
from ..data import Dataset
from ..models import Classifier
from ..models.modes import frozen
from ..models.weights import save_state, weights_digest
from ..randomness import seeded
from .gan import GANRecipe
from .loop import Progress, Run
from .recipe import (
    BatchSize,
    Epochs,
    LearningRate,
    Share,
    Step,
    labelled,
    logits_of,
    with_clouds,
)

# A class has few clouds, so an epoch is this many steps through them, with repeats.
EPOCH_STEPS = 50
# The logarithm of a factor on the adversarial weight: its name, how it moves, and its limit.
_PRESSURE, _GAIN, _FASTEST, _MOST = "pressure", 0.3, 0.03, 5.0


@dataclass(frozen=True, eq=False)
class Goal:
    """The class to make in the generator's numbering, and it and any target in the victim's."""

    victim: Classifier
    own_class: int
    label: int
    target: int | None
    first_stage: GAN


class SecondStage(GANRecipe):
    epochs: Epochs = 12
    batch_size: BatchSize = 16
    learning_rate: LearningRate = 5e-4
    auxiliary_weight: float = Field(
        default=0.3, ge=0, description="On the auxiliary classifier's cross-entropy."
    )
    adversarial_weight: float = Field(default=1.0, ge=0, description="On fooling the victim.")
    # No one adversarial weight suits every scale of logits.
    aim: Share = Field(
        default=0.97,
        description="The share of samples that should fool the victim. The adversarial weight "
        "rises and falls to hold it; with 0, that weight is fixed.",
    )
    kappa: float = Field(
        default=0.5, ge=0, description="The lead, in logits, beyond which a sample needs no push."
    )
    # The paper has no such term.
    drift_weight: float = Field(
        default=1.0, ge=0, description="On the distance from what stage 1 made of the same noise."
    )

    @property
    def total_steps(self) -> int:
        return self.epochs * EPOCH_STEPS

    def generator_loss(self, model: GAN, batch: Dataset, step: Step) -> Tensor:
        goal: Goal = step.opponent
        real, labels = labelled(batch)
        noise = model.noise(labels)
        fake = model.generator(noise, labels)
        loss = self.realism_loss(model, fake, real, labels)
        with torch.no_grad():
            before = goal.first_stage.generator(noise, labels)
        drift = _drift(fake, before)
        targets = None if goal.target is None else torch.full_like(labels, goal.target)
        logits = logits_of(goal.victim, fake, with_clouds(batch, fake))
        gaps = criterion_for(torch.full_like(labels, goal.label), targets).shortfall(logits)
        pressure = model.get_buffer(_PRESSURE)
        if self.aim:
            lack = self.aim - (gaps < 0).float().mean()
            pressure.add_((_GAIN * lack).clamp(max=_FASTEST)).clamp_(-_MOST, _MOST)
        weight = self.adversarial_weight * pressure.exp()
        return loss + (weight * (gaps + self.kappa).clamp(min=0) + self.drift_weight * drift).mean()

    def samples(self, model: Any, opponent: Any) -> dict[int, Tensor]:
        return {opponent.own_class: model.sample(torch.full((6,), opponent.own_class))}


def _drift(fake: Tensor, before: Tensor) -> Tensor:
    """On the scale of an L2 distance, with sliding along the surface the cheaper way to move."""
    off_surface = (fake.shape[1] * geometry.chamfer(fake, before) + 1e-4).sqrt()
    return off_surface + 0.2 * geometry.l2(fake, before)


def second_stage(
    goal: Goal, real: Dataset, recipe: SecondStage, out: Path, seed: int, progress: Progress
) -> GAN:
    """A copy of the first stage, trained on ``real``, clouds of the goal's class in its numbering.

    Its state dict is written to ``out``.
    """
    gan = copy.deepcopy(goal.first_stage).requires_grad_()
    identity = {"seed": seed, "data": real.digest(), "first stage": weights_digest(gan)}
    identity |= {"victim": weights_digest(goal.victim.model), "target": goal.target}
    rows = np.resize(
        np.random.default_rng(seed).permutation(len(real)), EPOCH_STEPS * recipe.batch_size
    )
    run = Run(gan, recipe, None, out.with_suffix(".checkpoint"), identity | recipe.acting(), goal)

    def save(path: Path) -> None:
        delattr(gan, _PRESSURE)
        save_state(gan, path)

    gan.register_buffer(_PRESSURE, gan.noise.means.new_zeros(()))  # So that checkpoints hold it.
    with seeded(seed), torch.enable_grad(), frozen(goal.victim.model):
        run.fit_or_keep(real.select(rows), None, progress, save)
    save(out)
    run.checkpoint.unlink()
    return gan.eval().requires_grad_(False)
