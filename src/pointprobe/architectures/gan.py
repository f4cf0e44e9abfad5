"""AdvGCGAN's pair of networks (Dai et al. 2021)."""

import torch
from torch import Tensor, nn

from ..errors import InputError
from .critics import Critic, PooledCritic, ResidualCritic
from .layers import mlp, stack
from .mixture import ClassMixture, StandardNormal
from .network import Network
from .tree import SLOPE, TreeGenerator

_SAMPLED_TOGETHER = 32


class GAN(Network):
    """A class-conditional generator and its critic. Called on clouds, the auxiliary classifier.

    It is AdvGCGAN's pair (Dai et al. 2021), which ``train`` and ``generate`` take.

    Args:
        classes: How many classes it makes.
        generator: Any module with a ``noise_size``, from noise [B, noise_size] and class numbers
            [B] to clouds [B, N, 3]. The default is the compact tree.
        critic: By default, a max-pooled MLP.
        variational: Whether it has an encoder, with which its training starts, and noise that is
            fitted to the codes. Without, it is trained as a GAN alone, from Gaussian noise.

    Example:
        >>> import pointprobe as pp, torch
        >>> pp.GAN(2).sample(torch.tensor([0, 1, 1])).shape
        torch.Size([3, 1024, 3])
    """

    def __init__(
        self,
        classes: int,
        generator: nn.Module | None = None,
        critic: Critic | None = None,
        *,
        variational: bool = True,
    ) -> None:
        super().__init__()
        if generator is None:
            generator = TreeGenerator(classes, 48, (1, 4, 4, 4, 4, 4), (256, 192, 128, 96, 32))
        size = getattr(generator, "noise_size", None)
        if not isinstance(generator, nn.Module) or not isinstance(size, int):
            raise InputError("a generator is a torch module with a whole number `noise_size`")
        self.classes, self.generator = classes, generator
        self.critic = critic or PooledCritic((64, 128, 384), (192,))
        hidden = (512 if critic else 128) if variational else 32
        self.auxiliary = stack(self.critic.width, hidden, classes)
        self.variational = variational
        if variational:
            self.encoder = stack(self.critic.width, 256, 2 * size)
        self.noise = ClassMixture(classes, size) if variational else StandardNormal(size)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def classify(self, features: Tensor) -> Tensor:
        return mlp(features, self.auxiliary, self.critic.head_slope)

    def encode(self, features: Tensor) -> tuple[Tensor, ...]:
        """The mean and log-variance of a cloud's noise, with which training warms up."""
        return (0.1 * mlp(features, self.encoder, SLOPE)).chunk(2, dim=1)

    def compute(self, points: Tensor) -> Tensor:
        return self.classify(self.critic.features(points))

    def draw(self, labels: Tensor, random: torch.Generator | None = None) -> Tensor:
        """A new cloud for each of ``labels`` [B]: [B, N, 3]."""
        return self.generator(self.noise(labels, random), labels)

    @torch.no_grad()
    def sample(self, labels: Tensor, seed: int = 0) -> Tensor:
        """As ``draw``, for any number of clouds and without gradients."""
        random = torch.Generator().manual_seed(seed)
        parts = labels.to(self.device).split(_SAMPLED_TOGETHER)
        return torch.cat([self.draw(part, random).cpu() for part in parts])


def gan_in(model: object) -> GAN | None:
    """The GAN that ``model`` is, or that an adapter holds."""
    inner = getattr(model, "model", model)
    return inner if isinstance(inner, GAN) else None


def compact_gan(classes: int) -> GAN:
    """The paper's design, narrow enough to be trained on a CPU."""
    tree = TreeGenerator(classes, 32, (4, 4, 4, 16), (96, 64, 16), private=True, support=10)
    critic = PooledCritic((32, 64, 256), (128, 64), cells=16)
    for layer in tree.layers[:-1]:  # Children start apart from each other.
        nn.init.normal_(layer.get_parameter("bias"), std=0.3)
    tree.layers[-1].get_parameter("branch").data *= 3
    # Or every first unit's plane would pass through the origin.
    nn.init.normal_(critic.shared[0].get_parameter("bias"), std=0.4)
    return GAN(classes, tree, critic, variational=False)


def paper_gan(classes: int) -> GAN:
    degrees, widths = (1, 2, 2, 2, 2, 2, 64), (256, 256, 256, 256, 128, 128)
    tree = TreeGenerator(classes, 96, degrees, widths, private=True, support=10)
    return GAN(classes, tree, ResidualCritic())
