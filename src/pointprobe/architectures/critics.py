"""Networks that score how real a cloud looks, by a shared MLP, a max-pool and a head."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from .. import geometry
from ..geometry import Affine
from .layers import linear, mlp, stack
from .tree import SLOPE


class Critic(nn.Module):
    """[B, N, 3] -> a score [B], which is higher for real clouds."""

    width: int
    head: nn.ModuleList
    head_slope = SLOPE

    def features(self, points: Tensor) -> Tensor:
        """[B, width]."""
        raise NotImplementedError

    def score(self, features: Tensor) -> Tensor:
        return mlp(features, self.head, self.head_slope)[:, 0]

    def forward(self, points: Tensor) -> Tensor:
        return self.score(self.features(points))

    def gradient(self, points: Tensor) -> Tensor:
        """Of each score with respect to its points, as a function of the weights."""
        points = points.detach().requires_grad_()
        return torch.autograd.grad(self(points).sum(), points, create_graph=True)[0]


class PooledCritic(Critic):
    def __init__(self, widths: Sequence[int], head: Sequence[int]) -> None:
        super().__init__()
        self.width = widths[-1]
        self.shared, self.head = stack(3, *widths), stack(self.width, *head, 1)

    def _maps(self) -> list[Affine]:
        return [Affine(*layer.parameters()) for layer in self.shared]

    def features(self, points: Tensor) -> Tensor:
        return geometry.pooled_mlp(points, self._maps())

    def gradient(self, points: Tensor) -> Tensor:
        """Only the point that wins a channel has a say in it, so the others are left out.

        Within one pattern of ReLUs the MLP is linear: its backward pass is written out as a
        forward one, which needs no second derivative.
        """
        *hidden, last = maps = self._maps()
        with torch.no_grad():
            features, winners = geometry.pooled_winners(points, maps)
            rows, gates = geometry.gather(points, winners), []
            for layer in hidden:
                rows = geometry.dense(rows, layer, 0)
                gates.append(rows.sign())
        with geometry.plain_definitions():
            features.requires_grad_()
            (slopes,) = torch.autograd.grad(self.score(features).sum(), features, create_graph=True)
        rows = last.weight
        for layer, gate in zip(reversed(hidden), reversed(gates), strict=True):
            rows = geometry.dense(rows * gate, Affine(layer.weight.T))
        places = winners[..., None].expand(-1, -1, 3)
        return torch.zeros_like(points).scatter_add(1, places, rows * slopes[..., None])


class ResidualCritic(Critic):
    """AdvGCGAN's: spectrally normalised residual blocks, and a head with no activation."""

    width, head_slope = 1024, 1.0

    def __init__(self) -> None:
        super().__init__()

        def normalised(*sizes: tuple[int, int]) -> nn.ModuleList:
            return nn.ModuleList(spectral_norm(nn.Linear(*io)) for io in sizes)

        widths = pairwise([3, 64, 128, 256, 512, self.width])
        self.blocks = nn.ModuleList(normalised((a, b), (a, b), (b, b)) for a, b in widths)
        self.head = normalised((self.width, 512), (512, 1))

    def features(self, points: Tensor) -> Tensor:
        x = active = points
        for block in self.blocks:
            shortcut, first, second = block.children()
            x = linear(x, shortcut) + linear(linear(active, first, SLOPE), second)
            active = geometry.activate(x, SLOPE)
        return active.amax(dim=1)
