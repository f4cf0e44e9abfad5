"""Generators that learn the shapes: AdvGCGAN's first stage, r-GAN and l-GAN."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from .. import geometry
from ..architectures.critics import Critic
from ..architectures.gan import GAN
from ..architectures.priors import LatentGAN
from ..data import Dataset
from ..models import load_model
from ..models.modes import frozen
from .optimiser import adam, levelled, optimisers
from .recipe import (
    BatchSize,
    CriticRate,
    CriticSteps,
    Diverged,
    Epochs,
    LearningRate,
    Recipe,
    Share,
    Step,
    Turn,
    labelled,
    stacked,
    subset,
    thinned,
)
from .shape_losses import mismatch, outlier_and_uniformity

# The price of a nat of information in a warm-up code, in units of `mismatch`.
_CODE_COST = 3e-4
# The gradient penalty and the neighbour losses are dear and vary little: one cloud in this many.
_SPOT_CHECK = 4
_PICTURED_CLASSES = 10

PenaltyWeight = Annotated[float, Field(ge=0, description="On WGAN-GP's gradient penalty.")]


def _equally_dense(real: Tensor, fake: Tensor) -> list[Tensor]:
    """Or the number of points would tell the two apart."""
    size = min(real.shape[1], fake.shape[1])
    return [x if x.shape[1] == size else subset(x, size) for x in (real, fake)]


def gradient_penalty(critic: Critic, real: Tensor, fake: Tensor) -> Tensor:
    """WGAN-GP's, at a random place between each real sample and a fake one."""
    real, fake = real[::_SPOT_CHECK], fake[::_SPOT_CHECK]
    share = torch.rand(len(real), *[1] * (real.ndim - 1)).to(real)
    gradient = critic.gradient(torch.lerp(real, fake, share))
    return (torch.linalg.vector_norm(gradient.flatten(1), dim=1) - 1).square().mean()


class GANRecipe(Recipe):
    """WGAN-GP with an auxiliary classifier."""

    metric = "mmd-chamfer"
    drops_unseen_classes = True

    learning_rate: LearningRate = 1e-5
    critic_rate: CriticRate = 4e-4
    critic_steps: CriticSteps = 2
    penalty_weight: PenaltyWeight = 10.0
    auxiliary_weight: float = Field(
        default=0.1, ge=0, description="On the auxiliary classifier's cross-entropy."
    )
    outlier_weight: float = Field(
        default=1.0, ge=0, description="On the squared distance to each point's 20th neighbour."
    )
    uniformity_weight: float = Field(default=1.0, ge=0, description="On uneven spacing.")

    def optimisers(self, model: Any) -> list[torch.optim.Optimizer]:
        share = self.critic_rate / self.learning_rate
        return [adam(model.generator), adam(model.critic, model.auxiliary, share=share)]

    def turns(self, model: Any, batch: Dataset, step: Step) -> Iterator[Turn]:
        real, labels = labelled(batch)
        for _ in range(self.critic_steps):
            with torch.no_grad():
                fake = model.draw(labels)
            yield Turn(self._critic_loss(model, real, fake, labels), slice(1, 2))
        with frozen(model.critic), frozen(model.auxiliary):
            fake = model.draw(labels)
            loss = self.realism_loss(model, fake, real, labels)
            yield Turn(loss + self.tidiness(fake[::_SPOT_CHECK]), slice(1))

    def naming_loss(self, model: GAN, features: Tensor, labels: Tensor) -> Tensor:
        """Of the first clouds, which have ``labels``. The critic's turn gives real ones first.

        Trained on fakes too, the auxiliary classifier would learn to accept whatever they became.
        """
        return F.cross_entropy(model.classify(features[: len(labels)]), labels)

    def _critic_loss(self, model: GAN, real: Tensor, fake: Tensor, labels: Tensor) -> Tensor:
        real, fake = _equally_dense(real, fake)
        features = model.critic.features(torch.cat([real, fake]))
        of_real, of_fake = model.critic.score(features).chunk(2)
        naming = self.naming_loss(model, features, labels)
        penalty = gradient_penalty(model.critic, real, fake)
        loss = (of_fake - of_real).mean() + 1e-3 * of_real.square().mean()
        return loss + self.auxiliary_weight * naming + self.penalty_weight * penalty

    @property
    def blown_up(self) -> float:
        """Samples this many times as large as the real clouds do not come back."""
        return 5

    def realism_loss(self, model: GAN, fake: Tensor, real: Tensor, labels: Tensor) -> Tensor:
        if not fake.abs().max() < self.blown_up * real.abs().max():
            raise Diverged("the samples have blown up")
        features = model.critic.features(fake)
        naming = self.naming_loss(model, features, labels)
        return self.auxiliary_weight * naming - model.critic.score(features).mean()

    def tidiness(self, fake: Tensor) -> Tensor:
        outlying, uneven = outlier_and_uniformity(fake)
        return (self.outlier_weight * outlying + self.uniformity_weight * uneven).mean()

    def samples(self, model: Any, opponent: Any) -> dict[int, Tensor]:
        classes = range(min(model.classes, _PICTURED_CLASSES))
        return {label: model.sample(torch.full((6,), label)) for label in classes}

    def score(self, model: Any, points: Tensor, batch: Dataset) -> Tensor:
        """The Chamfer distance from each cloud to the nearest of 32 samples of its class."""
        assert batch.labels is not None
        least = points.new_empty(len(points))
        for label in batch.labels.unique():
            own, samples = (
                (batch.labels == label).to(points.device),
                model.sample(label.expand(32)).to(points),
            )
            least[own] = geometry.chamfer_matrix(points[own], samples).amin(dim=1)
        return least


class FrugalRecipe(GANRecipe):
    """One pass of the generator serves all turns, and each sees ``step.size`` points of it."""

    # The neighbour losses are worked out in one step of this many, on two clouds.
    tidied_every: ClassVar[int] = _SPOT_CHECK

    def optimisers(self, model: Any) -> list[torch.optim.Optimizer]:
        share = self.critic_rate / self.learning_rate
        return [levelled(model.generator), levelled(model.critic, model.auxiliary, share=share)]

    def turns(self, model: Any, batch: Dataset, step: Step) -> Iterator[Turn]:
        real, labels = labelled(batch)
        noise = model.noise(labels)
        fake = model.generator(noise, labels)
        for _ in range(self.critic_steps):
            pair = subset(real, step.size), subset(fake.detach(), step.size)
            yield Turn(self._critic_loss(model, pair[0], pair[1], labels), slice(1, 2))
        with frozen(model.critic), frozen(model.auxiliary):
            loss = self.realism_loss(model, subset(fake, step.size), real, labels)
            if step.number % self.tidied_every == 0:
                loss = loss + self.tidied_every * self.tidiness(fake[:2])
            yield Turn(loss + self.attack_loss(model, noise, fake, batch, step.opponent), slice(1))

    def attack_loss(
        self, model: GAN, noise: Tensor, fake: Tensor, batch: Dataset, goal: Any
    ) -> Tensor | float:
        """What a second stage adds."""
        return 0.0


class AdversarialStart(FrugalRecipe):
    """The paper's first stage: WGAN-GP alone. The critic sees few points for most of the time."""

    epochs: Epochs = 11
    batch_size: BatchSize = 16
    learning_rate: LearningRate = 3e-4
    critic_rate: CriticRate = 2e-3
    penalty_weight: PenaltyWeight = 1.0
    passes: int = Field(default=10, ge=1, description="How often an epoch shows each cloud.")
    sparse_until: tuple[Share, Share] = Field(
        default=(0.8, 0.92),
        description="Up to these shares of training, use a quarter and then half of the points.",
    )

    def continued(self) -> Recipe:
        return super().continued().changed(critic_rate=self.critic_rate / 2)

    def order(self, clouds: int) -> Tensor:
        return torch.cat([torch.randperm(clouds) for _ in range(self.passes)])

    def points(self, available: int, progress: float) -> int:
        return thinned(available, progress, self.sparse_until)


class FirstStage(GANRecipe):
    """Begins as a variational auto-encoder, which finds the shapes in a small part of the time."""

    warm_up: Share = Field(default=0.92, description="The share of the epochs that it so spends.")
    warm_up_rate: float = Field(default=3e-3, gt=0, description="The learning rate of those.")

    def inert(self) -> dict[str, str]:
        return {} if self.warm_up else {"warm_up_rate": "with warm_up=0"}

    def continued(self) -> Recipe:
        return self.changed(warm_up=0)

    @property
    def blown_up(self) -> float:
        """Without a warm-up, the paper's generator overshoots some 25 times before it settles."""
        return super().blown_up if self.warm_up else 200

    def optimisers(self, model: Any) -> list[torch.optim.Optimizer]:
        return super().optimisers(model) + (optimisers(model, 0.02, None) if self.warm_up else [])

    @property
    def _warm_share(self) -> float:
        """In whole epochs."""
        return round(self.warm_up * self.epochs) / self.epochs

    def rate(self, progress: float) -> float:
        share = self._warm_share
        if progress < share:
            return self.warm_up_rate / self.learning_rate * super().rate(progress / share)
        return super().rate((progress - share) / (1 - share))

    def turns(self, model: Any, batch: Dataset, step: Step) -> Iterator[Turn]:
        if step.progress < self._warm_share:
            yield Turn(self._variational_loss(model, *labelled(batch)), slice(2, None))
        else:
            yield from super().turns(model, batch, step)

    def _variational_loss(self, model: Any, real: Tensor, labels: Tensor) -> Tensor:
        features = model.critic.features(subset(real, real.shape[1] // 2))
        mean, log_variance = model.encode(features)
        made = model.generator(mean + (log_variance / 2).exp() * torch.randn_like(mean), labels)
        nats = (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=1) / 2
        naming = F.cross_entropy(model.classify(features), labels, label_smoothing=0.05)
        return (mismatch(made, real) + _CODE_COST * nats).mean() + 0.02 * naming

    @torch.no_grad()
    def after_epoch(self, model: Any, data: Dataset, step: Step) -> None:
        if step.progress < self._warm_share:
            real, labels = labelled(data)
            device, parts = model.noise.means.device, subset(real, real.shape[1] // 2).split(64)
            codes = [model.encode(model.critic.features(part.to(device)))[0] for part in parts]
            model.noise.fit(torch.cat(codes), labels.to(device))


class PriorRecipe(Recipe):
    """Plain WGAN-GP, for r-GAN and l-GAN."""

    needs_labels = False
    metric = "critic score"

    learning_rate: LearningRate = 1e-4
    batch_size: BatchSize = 50
    critic_steps: CriticSteps = 5
    penalty_weight: PenaltyWeight = 10.0

    def prepare(self, model: Any) -> None:
        if isinstance(model, LatentGAN):
            model.autoencoder.load_state_dict(load_model("autoencoder").state_dict())

    def optimisers(self, model: Any) -> list[torch.optim.Optimizer]:
        return [adam(part, betas=(0.5, 0.999)) for part in (model.generator, model.critic)]

    def turns(self, model: Any, batch: Dataset, step: Step) -> Iterator[Turn]:
        with torch.no_grad():
            real = model.sample_of(stacked(batch))
            pair = _equally_dense(real, model.draw(real))
        of_real, of_fake = model.critic(torch.cat(pair)).chunk(2)
        penalty = self.penalty_weight * gradient_penalty(model.critic, *pair)
        yield Turn((of_fake - of_real).mean() + penalty, slice(1, 2))
        if step.number % self.critic_steps == 0:
            with frozen(model.critic):
                yield Turn(-model.critic(model.draw(real)).mean(), slice(1))

    def score(self, model: Any, points: Tensor, batch: Dataset) -> Tensor:
        return model(points)[:, 0]
