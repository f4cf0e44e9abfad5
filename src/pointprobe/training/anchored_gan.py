"""The second stage of ``advgcgan-plus``: it bends the shapes that the first stage makes."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from .. import geometry
from ..architectures.gan import GAN
from ..data import Dataset
from ..data.frames import centred
from ..defenses import SOR, SRS
from .adversarial_gan import Goal, PaperStage, SecondStage
from .gan import GANRecipe
from .recipe import BatchSize, CriticSteps, Epochs, LearningRate, Share, labelled

# How fast the logarithm of the factor on the adversarial weight moves, and its limit.
_GAIN, _FASTEST, _MOST = 0.3, 0.05, 5.0
_CRITIC_POINTS = 256
# A filtered view is SOR with one of these numbers of neighbours, then a random drop of this share.
_NEIGHBOURS, _DROPPED = (1, 2, 3, 6, 12), 0.1
# The samples and the real clouds from which the usual distance between them is measured.
_SAMPLED, _COMPARED = 64, 16


class AnchoredStage(SecondStage):
    method = "advgcgan-plus"

    epochs: Epochs = 6
    batch_size: BatchSize = 8
    learning_rate: LearningRate = 1.5e-3
    critic_steps: CriticSteps = 1
    auxiliary_weight: float = Field(
        default=0.3, ge=0, description="On the auxiliary classifier's cross-entropy."
    )
    adversarial_weight: float = Field(default=1.0, ge=0, description="On fooling the victim.")
    # No one adversarial weight suits every scale of logits.
    aim: Share = Field(
        default=0.9,
        description="The least share of views that should fool the victim. The adversarial weight "
        "rises and falls to hold it and to use the allowance; with 0, that weight is fixed.",
    )
    allowance: float = Field(
        default=0.4,
        ge=0,
        description="The Chamfer distance from stage 1 that may be spent on more than the aim, as "
        "a share of stage 1's own distance from real clouds.",
    )
    kappa: float = Field(
        default=2.0, ge=0, description="The lead, in logits, beyond which a sample needs no push."
    )
    filtered: Share = Field(
        default=0.625, description="The share of samples that the victim sees without outliers."
    )
    surrogate_weight: float = Field(
        default=0.3, ge=0, description="On fooling `robust` too, where it knows the class."
    )
    drift_weight: float = Field(
        default=1.0, ge=0, description="On the distance from what stage 1 made of the same noise."
    )

    @property
    def surrogate(self) -> str | None:
        return "robust" if self.surrogate_weight else None

    def optimisers(self, model: Any) -> list[torch.optim.Optimizer]:
        return GANRecipe.optimisers(self, model)

    def points(self, available: int, progress: float) -> int:
        return min(available, _CRITIC_POINTS)

    def memory(self, gan: GAN, real: Dataset) -> dict[str, Tensor]:
        points, labels = labelled(real)
        samples = gan.sample(labels[:1].expand(_SAMPLED))
        usual = geometry.chamfer_matrix(points[:_COMPARED], samples).amin(dim=1).quantile(0.5)
        return {"pressure": torch.zeros(()), "usual_distance": usual}

    def attack_loss(
        self, model: GAN, noise: Tensor, fake: Tensor, batch: Dataset, goal: Goal
    ) -> Tensor:
        with torch.no_grad():
            before = goal.first_stage.generator(noise, labelled(batch)[1])
        views = self._views(goal.placed(fake))
        if goal.turns:  # Or one far point could shrink the victim's whole cloud at no cost.
            fake, before = centred(fake), centred(before)
        chamfer = geometry.chamfer(fake, before)
        gaps = goal.victim.shortfall(goal.victim.logits(views, batch))
        push = (gaps + self.kappa).relu()
        if goal.surrogate:
            others = goal.surrogate.shortfall(goal.surrogate.logits(views, batch))
            push = push + self.surrogate_weight * (others + self.kappa).relu()
        pressure = model.get_buffer("pressure")
        if self.aim:
            allowed = self.allowance * model.get_buffer("usual_distance")
            unspent = (1 - chamfer.detach().mean() / allowed.clamp(min=1e-9)).clamp(min=-1)
            lack = torch.maximum(self.aim - (gaps < 0).float().mean(), unspent)
            pressure.add_((_GAIN * lack).clamp(max=_FASTEST)).clamp_(-_MOST, _MOST)
        # On the scale of an L2 distance, with sliding along the surface the cheaper way to move.
        drift = (fake.shape[1] * chamfer + 1e-4).sqrt() + 0.4 * geometry.l2(fake, before)
        return (self.adversarial_weight * pressure.exp() * push + self.drift_weight * drift).mean()

    def _views(self, fake: Tensor) -> Tensor:
        """A few stray points do not survive the filter, so they are of no use to the generator."""
        if not (count := round(self.filtered * len(fake))):
            return fake
        neighbours = min(_NEIGHBOURS[torch.randint(len(_NEIGHBOURS), ())], fake.shape[1] - 1)
        filtered: Any = SRS(drop=_DROPPED)(SOR(k=neighbours)(fake[:count]))
        return torch.cat([filtered, fake[count:]])


def second_stage_of(gan: GAN) -> type[SecondStage]:
    """The paper's, for a first stage that is a GAN alone."""
    is_papers = gan.card is not None and gan.card.architecture == "advgcgan-paper"
    return AnchoredStage if gan.variational and not is_papers else PaperStage
