"""AdvGCGAN's pair of networks (Dai et al. 2021)."""

import torch
from torch import Tensor, nn

from ..errors import InputError
from .critics import Critic, PooledCritic, ResidualCritic
from .layers import mlp, stack
from .mixture import ClassMixture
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

    Example:
        >>> import pointprobe as pp, torch
        >>> pp.GAN(2).sample(torch.tensor([0, 1, 1])).shape
        torch.Size([3, 1024, 3])
    """

    def __init__(
        self, classes: int, generator: nn.Module | None = None, critic: Critic | None = None
    ) -> None:
        super().__init__()
        if generator is None:
            generator = TreeGenerator(classes, 48, (1, 4, 4, 4, 4, 4), (256, 192, 128, 96, 32))
        size = getattr(generator, "noise_size", None)
        if not isinstance(generator, nn.Module) or not isinstance(size, int):
            raise InputError("a generator is a torch module with a whole number `noise_size`")
        self.classes, self.generator = classes, generator
        self.critic = critic or PooledCritic((64, 128, 384), (192,))
        self.auxiliary = stack(self.critic.width, 512 if critic else 128, classes)
        self.encoder = stack(self.critic.width, 256, 2 * size)
        self.noise = ClassMixture(classes, size)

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
        random, device = torch.Generator().manual_seed(seed), next(self.parameters()).device
        parts = labels.to(device).split(_SAMPLED_TOGETHER)
        return torch.cat([self.draw(part, random).cpu() for part in parts])


def gan_in(model: object) -> GAN | None:
    """The GAN that ``model`` is, or that an adapter holds."""
    inner = getattr(model, "model", model)
    return inner if isinstance(inner, GAN) else None


def paper_gan(classes: int) -> GAN:
    degrees, widths = (1, 2, 2, 2, 2, 2, 64), (256, 256, 256, 256, 128, 128)
    tree = TreeGenerator(classes, 96, degrees, widths, private=True, support=10)
    return GAN(classes, tree, ResidualCritic())
