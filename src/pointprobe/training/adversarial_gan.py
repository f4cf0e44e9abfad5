"""AdvGCGAN's second stage: the generator of one class learns to fool a victim."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ..architectures.gan import GAN
from ..attacks.core.criteria import criterion_for
from ..data import Dataset
from ..data.frames import turned
from ..models import Classifier
from ..models.modes import frozen
from ..models.weights import save_state, weights_digest
from ..randomness import seeded
from .gan import FrugalRecipe, PenaltyWeight
from .loop import Progress, Run
from .recipe import (
    BatchSize,
    CriticRate,
    Epochs,
    LearningRate,
    logits_of,
    with_clouds,
)

# A class has few clouds, so an epoch is this many steps through them, with repeats.
EPOCH_STEPS = 50


class Opponent(NamedTuple):
    """A classifier to fool, with the class and any target in its numbering."""

    classifier: Classifier
    label: int
    target: int | None

    def logits(self, points: Tensor, batch: Dataset) -> Tensor:
        return logits_of(self.classifier, points, with_clouds(batch, points))

    def shortfall(self, logits: Tensor) -> Tensor:
        """How far it is from being fooled, in logits: [B], and negative once it is."""
        labels = torch.full((len(logits),), self.label, device=logits.device)
        targets = None if self.target is None else torch.full_like(labels, self.target)
        return criterion_for(labels, targets).shortfall(logits)


@dataclass(frozen=True, eq=False)
class Goal:
    victim: Opponent
    # The class to make, in the generator's numbering.
    own_class: int
    first_stage: GAN
    # Whether the victim gets the samples in the turned frame.
    turns: bool = False
    surrogate: Opponent | None = None

    def placed(self, fake: Tensor) -> Tensor:
        return turned(fake) if self.turns else fake


class SecondStage(FrugalRecipe):
    """What both forms of stage 2 share."""

    # The name of its rows in the results.
    method: ClassVar[str]
    tidied_every = 2

    @property
    def total_steps(self) -> int:
        return self.epochs * EPOCH_STEPS

    @property
    def surrogate(self) -> str | None:
        """The bundled classifier that it fools beside the victim."""
        return None

    def memory(self, gan: GAN, real: Dataset) -> dict[str, Tensor]:
        """What it keeps between steps. These become buffers, so that checkpoints hold them."""
        return {}

    def samples(self, model: Any, opponent: Any) -> dict[int, Tensor]:
        return {opponent.own_class: model.sample(torch.full((6,), opponent.own_class))}


class PaperStage(SecondStage):
    """The authors' losses. Nothing but the critic holds a sample to a shape."""

    method = "advgcgan"

    epochs: Epochs = 4
    batch_size: BatchSize = 12
    learning_rate: LearningRate = 2e-4
    critic_rate: CriticRate = 5e-4
    penalty_weight: PenaltyWeight = 10.0
    auxiliary_weight: float = Field(
        default=5.0, ge=0, description="On the auxiliary classifier's probability of the class."
    )
    adversarial_weight: float = Field(
        default=0.05, ge=0, description="On the victim's logit for the runner-up, or the target."
    )

    def naming_loss(self, model: GAN, features: Tensor, labels: Tensor) -> Tensor:
        """Summed over real and fake clouds, where the critic's turn gives both."""
        shares = model.classify(features).softmax(dim=1).unflatten(0, (-1, len(labels)))
        return -shares.sum(dim=0).gather(1, labels[:, None]).mean()

    def attack_loss(
        self, model: GAN, noise: Tensor, fake: Tensor, batch: Dataset, goal: Goal
    ) -> Tensor:
        victim = goal.victim
        logits = victim.logits(goal.placed(fake), batch)
        if victim.target is not None:
            return -self.adversarial_weight * logits[:, victim.target].mean()
        is_right, runner_up = logits.argmax(dim=1) == victim.label, logits.topk(2).values[:, 1]
        return -self.adversarial_weight * (runner_up * is_right).sum() / is_right.sum().clamp(min=1)


def second_stage(
    goal: Goal, real: Dataset, recipe: SecondStage, out: Path, seed: int, progress: Progress
) -> GAN:
    """A copy of the first stage, trained on ``real``, clouds of the goal's class in its numbering.

    Its state dict is written to ``out``.
    """
    gan = copy.deepcopy(goal.first_stage).requires_grad_()
    identity = {"seed": seed, "data": real.digest(), "first stage": weights_digest(gan)}
    identity["victim"] = weights_digest(goal.victim.classifier.model)
    identity["target"] = goal.victim.target
    identity["surrogate"] = goal.surrogate and weights_digest(goal.surrogate.classifier.model)
    rows = np.resize(
        np.random.default_rng(seed).permutation(len(real)), EPOCH_STEPS * recipe.batch_size
    )
    run = Run(gan, recipe, None, out.with_suffix(".checkpoint"), identity | recipe.acting(), goal)

    memory = recipe.memory(gan, real)
    for name, value in memory.items():
        gan.register_buffer(name, value.to(gan.device))

    def save(path: Path) -> None:
        for name in memory:
            delattr(gan, name)
        save_state(gan, path)

    with seeded(seed), torch.enable_grad(), frozen(goal.victim.classifier.model):
        run.fit_or_keep(real.select(rows), None, progress, save)
    save(out)
    run.checkpoint.unlink()
    return gan.eval().requires_grad_(False)
