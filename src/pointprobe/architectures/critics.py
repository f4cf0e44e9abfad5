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


def shadows(points: Tensor, cells: int) -> Tensor:
    """The density of [B, N, 3] seen along each axis, from -1 to 1: [B, 3 cells²].

    Each point is shared between the four nearest cells of each view.
    """
    places = (points.mT.contiguous() + 1).mul((cells - 1) / 2).clamp(0, cells - 1.001)
    rows = places.detach().long()
    down = places - rows
    across, views = down.roll(1, 1), torch.arange(3, device=points.device)[:, None]
    first, both = ((views * cells + rows) * cells + rows.roll(1, 1)).flatten(1), down * across
    shares = {0: 1 - down - across + both, 1: across - both, cells: down - both, cells + 1: both}
    counts = points.new_zeros(len(points), 3 * cells**2)
    for offset, share in shares.items():
        counts = counts.scatter_add(1, first + offset, share.flatten(1))
    return (counts * (cells**2 / 4 / points.shape[1])).log1p()


class PooledCritic(Critic):
    """With ``cells``, the head also sees the cloud's three shadows, each of that many squared.

    A maximum is blind to where points crowd, and teaches only the few points that win it. The
    shadows show density, and give every point a gradient.
    """

    def __init__(self, widths: Sequence[int], head: Sequence[int], cells: int = 0) -> None:
        super().__init__()
        self.cells, self.width = cells, widths[-1] + 3 * cells**2
        self.shared, self.head = stack(3, *widths), stack(self.width, *head, 1)

    def _maps(self) -> list[Affine]:
        return [Affine(*layer.parameters()) for layer in self.shared]

    def features(self, points: Tensor) -> Tensor:
        return self._joined(geometry.pooled_mlp(points, self._maps()), points)

    def _joined(self, pooled: Tensor, points: Tensor) -> Tensor:
        return torch.cat([pooled, shadows(points, self.cells)], dim=1) if self.cells else pooled

    def gradient(self, points: Tensor) -> Tensor:
        """Only the point that wins a channel has a say in it, so the others are left out.

        Within one pattern of ReLUs the MLP is linear: its backward pass is written out as a
        forward one, which needs no second derivative.
        """
        *hidden, last = maps = self._maps()
        with torch.no_grad():
            pooled, winners = geometry.pooled_winners(points, maps)
            rows, gates = geometry.gather(points, winners), []
            for layer in hidden:
                rows = geometry.dense(rows, layer, 0)
                gates.append(rows.sign())
        with geometry.plain_definitions():
            inputs = pooled.requires_grad_(), points.detach().requires_grad_()
            slopes, direct = torch.autograd.grad(
                self.score(self._joined(*inputs)).sum(),
                inputs,
                create_graph=True,
                materialize_grads=True,
            )
        rows = last.weight
        for layer, gate in zip(reversed(hidden), reversed(gates), strict=True):
            rows = geometry.dense(rows * gate, Affine(layer.weight.T))
        places = winners[..., None].expand(-1, -1, 3)
        return direct.scatter_add(1, places, rows * slopes[..., None])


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
