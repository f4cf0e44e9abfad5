"""r-GAN and l-GAN (Achlioptas et al. 2018). Called on clouds, each gives its critic's score."""

import torch
from torch import Tensor

from .autoencoder import AutoEncoder
from .critics import Critic, PooledCritic
from .layers import mlp, stack
from .network import DESIGN_POINTS, Network

_NOISE_SIZE, _NOISE_SCALE = 128, 0.2


class RawGAN(Network):
    """Makes and rates clouds. [B, N, 3] -> [B, 1]."""

    classifies = False

    def __init__(self) -> None:
        super().__init__()
        self.generator = stack(_NOISE_SIZE, 64, 128, 512, 1024, 3 * DESIGN_POINTS)
        self.critic: Critic = PooledCritic((64, 128, 256, 256, 512), (128, 64))

    def sample_of(self, points: Tensor) -> Tensor:
        """Real clouds, in the form that the generator makes and the critic takes."""
        return points

    def draw(self, like: Tensor) -> Tensor:
        """As many fakes as there are samples in ``like``."""
        noise = _NOISE_SCALE * torch.randn(len(like), _NOISE_SIZE).to(like)
        return mlp(noise, self.generator).unflatten(1, (-1, *like.shape[2:]))

    def compute(self, points: Tensor) -> Tensor:
        return self.critic(self.sample_of(points))[:, None]


class _CodeCritic(Critic):
    def __init__(self) -> None:
        super().__init__()
        self.head = stack(128, 256, 512, 1)

    def features(self, points: Tensor) -> Tensor:
        return points


class LatentGAN(RawGAN):
    """Makes and rates the codes of an auto-encoder, which it holds and leaves as it is."""

    def __init__(self) -> None:
        Network.__init__(self)
        self.autoencoder = AutoEncoder().requires_grad_(False)
        self.generator, self.critic = stack(_NOISE_SIZE, 128, 128), _CodeCritic()

    def sample_of(self, points: Tensor) -> Tensor:
        return self.autoencoder.eval().encode(points)
