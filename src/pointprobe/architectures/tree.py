"""The tree graph-convolution generator of AdvGCGAN (after Shu et al. 2019)."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from math import prod

import torch
from torch import Tensor, nn

from .. import geometry
from ..geometry import Affine
from .layers import linear

SLOPE = 0.2


class TreeLayer(nn.Module):
    """Gives each node ``degree`` children, from its own features and those of its ancestors.

    ``private`` gives every parent its own branching matrices, and ``support`` factors the loop
    term through a layer that many times as wide. The paper does both.
    """

    def __init__(
        self, widths: Sequence[int], parents: int, degree: int, *, private: bool, support: int
    ) -> None:
        super().__init__()
        *earlier, outputs = widths
        inputs = earlier[-1]
        self.ancestors = nn.ModuleList(nn.Linear(w, outputs, bias=False) for w in earlier)
        shape = (parents,) * private + (degree * inputs, inputs)
        self.branch = nn.Parameter(torch.randn(shape) * (2 / inputs) ** 0.5)
        loop = [inputs, support * inputs, outputs] if support > 1 else [inputs, outputs]
        self.loop = nn.ModuleList(nn.Linear(*io, bias=False) for io in pairwise(loop))
        self.bias = nn.Parameter(torch.zeros(degree * outputs))

    def forward(self, tree: Sequence[Tensor]) -> Tensor:
        """From the nodes [B, count, width] at each depth so far, before the activation."""
        parents = tree[-1]
        inherited = linear(tree[0], self.ancestors[0])
        for nodes, layer in zip(tree[1:], self.ancestors[1:], strict=True):
            own = linear(nodes, layer).unflatten(1, (inherited.shape[1], -1))
            inherited = (own + inherited[:, :, None]).flatten(1, 2)
        children = self._children(parents)
        return (children + inherited[:, :, None] + self.bias.view(children.shape[2:])).flatten(1, 2)

    def _children(self, parents: Tensor) -> Tensor:
        """The loop term: [B, parents, degree, outputs]."""
        # Nothing stands between the support's two matrices, so they act as their product.
        factors: list[Tensor] = list(self.loop.parameters())
        loop = reduce(torch.matmul, factors[::-1])
        by_child = (-1, parents.shape[2])
        if self.branch.ndim == 2:
            branched = geometry.dense(parents, Affine(self.branch), SLOPE)
            return geometry.dense(branched.unflatten(2, by_child), Affine(loop))
        branched = geometry.activate(parents.transpose(0, 1) @ self.branch.mT, SLOPE)
        return (branched.unflatten(2, by_child) @ loop.T).transpose(0, 1)


class TreeGenerator(nn.Module):
    """Noise [B, noise_size] and class numbers [B] -> clouds [B, product of the degrees, 3]."""

    def __init__(
        self,
        classes: int,
        noise_size: int,
        degrees: Sequence[int],
        widths: Sequence[int],
        *,
        private: bool = False,
        support: int = 1,
    ) -> None:
        super().__init__()
        self.noise_size = noise_size
        self.embedding = nn.Embedding(classes, noise_size)
        widths = [2 * noise_size, *widths, 3]
        self.layers = nn.ModuleList(
            TreeLayer(
                widths[: depth + 2], prod(degrees[:depth]), degree, private=private, support=support
            )
            for depth, degree in enumerate(degrees)
        )
        for weight in self.layers[-1].parameters():  # So that it starts inside the unit sphere.
            weight.data *= 0.1 if weight.ndim == 2 and len(weight) == 3 else 1

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        tree = [torch.cat([noise, self.embedding(labels)], dim=1)[:, None]]
        for layer in self.layers[:-1]:
            tree.append(geometry.activate(layer(tree), SLOPE))
        return self.layers[-1](tree)
