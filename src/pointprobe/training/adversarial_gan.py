"""AdvGCGAN's second stage: the generator of one class learns to fool a victim."""

import copy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from ..attacks.losses import lead_loss
from ..data import Dataset
from ..models.borrowing import frozen, seeded
from ..models.gan import GAN
from ..models.weights import save_state, weights_digest
from .gan import GANRecipe
from .loop import Progress, Run
from .opponent import Opponent
from .recipe import Share, Step, labelled

# A class has few clouds, so an epoch is this many steps through them, with repeats.
EPOCH_STEPS = 50


@dataclass(frozen=True, eq=False)
class Goal(Opponent):
    """The class to make in the generator's numbering, and it and any target in the victim's."""

    own_class: int
    label: int
    target: int | None
    first_stage: GAN


@dataclass(frozen=True)
class SecondStage(GANRecipe):
    epochs: PositiveInt = 6
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 1e-4
    warm_up: Share = 0
    adversarial_weight: NonNegativeFloat = 0.05
    # The lead, in logits, beyond which a sample needs no more pushing.
    kappa: NonNegativeFloat = 1.0
    # On the distance from what stage 1 made of the same noise. The paper has no such term.
    drift_weight: NonNegativeFloat = 0.0

    def generator_loss(self, model: GAN, batch: Dataset, step: Step) -> Tensor:
        goal: Goal = step.opponent
        real, labels = labelled(batch)
        noise = model.noise(labels)
        fake = model.generator(noise, labels)
        loss = self.realism_loss(model, fake, real, labels)
        with torch.no_grad():
            before = goal.first_stage.generator(noise, labels)
        drift = torch.linalg.vector_norm((fake - before).flatten(1), dim=1)
        targets = None if goal.target is None else torch.full_like(labels, goal.target)
        logits = goal.logits(fake, fake.detach(), batch.frame)
        short = lead_loss(logits, torch.full_like(labels, goal.label), targets, self.kappa)
        return loss + (self.adversarial_weight * short + self.drift_weight * drift).mean()

    def samples(self, model: Any, opponent: Any) -> dict[int, Tensor]:
        return {opponent.own_class: model.sample(torch.full((6,), opponent.own_class))}


def second_stage(
    goal: Goal, real: Dataset, recipe: SecondStage, out: Path, seed: int, progress: Progress
) -> GAN:
    """A copy of the first stage, trained on ``real``, clouds of the goal's class in its numbering.

    Its state dict is written to ``out``.
    """
    gan = copy.deepcopy(goal.first_stage).requires_grad_()
    identity = {"seed": seed, "data": real.digest(), "first stage": weights_digest(gan)}
    identity |= {"victim": weights_digest(goal.adapter.model), "target": goal.target}
    rows = np.resize(
        np.random.default_rng(seed).permutation(len(real)), EPOCH_STEPS * recipe.batch_size
    )
    run = Run(gan, recipe, None, out.with_suffix(".checkpoint"), identity | asdict(recipe), goal)
    with seeded(seed), torch.enable_grad(), frozen(goal.adapter.model):
        run.fit_or_keep(real.select(rows), None, progress, lambda path: save_state(gan, path))
    save_state(gan, out)
    run.checkpoint.unlink()
    return gan.eval().requires_grad_(False)
