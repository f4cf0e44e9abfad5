"""The distribution of a generator's noise."""

import torch
from torch import Tensor, nn

_COMPONENTS, _ROUNDS = 8, 20


class StandardNormal(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, labels: Tensor, random: torch.Generator | None = None) -> Tensor:
        """A draw [B, size] for each of ``labels``."""
        return torch.randn(len(labels), self.size, generator=random).to(labels.device)


class ClassMixture(nn.Module):
    """A mixture of Gaussians for each class, which is the standard normal until it is fitted.

    An auto-encoder's codes of one class fill only a part of the space, and noise from elsewhere
    gives a blend of classes.
    """

    shares: Tensor
    means: Tensor
    roots: Tensor

    def __init__(self, classes: int, size: int) -> None:
        super().__init__()
        self.register_buffer("shares", torch.ones(classes, _COMPONENTS))
        self.register_buffer("means", torch.zeros(classes, _COMPONENTS, size))
        self.register_buffer("roots", torch.eye(size).repeat(classes, _COMPONENTS, 1, 1))

    def forward(self, labels: Tensor, random: torch.Generator | None = None) -> Tensor:
        """A draw [B, size] for each of ``labels``."""
        chosen = torch.multinomial(self.shares[labels].cpu(), 1, generator=random)[:, 0]
        normal = torch.randn(len(labels), 1, self.means.shape[2], generator=random).to(self.means)
        place = labels, chosen.to(labels.device)
        return self.means[place] + (normal @ self.roots[place])[:, 0]

    @torch.no_grad()
    def fit(self, codes: Tensor, labels: Tensor) -> None:
        """By k-means, with few enough components that none is a single cloud's code."""
        for label in labels.unique().tolist():
            own = codes[labels == label]
            centres = own[torch.randperm(len(own))[: min(-(-len(own) // 32), _COMPONENTS)]]
            for _ in range(_ROUNDS):
                nearest = torch.cdist(own, centres).argmin(dim=1)
                groups = [own[nearest == index] for index in nearest.unique()]
                centres = torch.stack([group.mean(dim=0) for group in groups])
            self.shares[label] = 0
            for index, group in enumerate(groups):
                variances, axes = torch.linalg.eigh(group.T.cov(correction=0))
                self.roots[label, index] = (axes * variances.clamp(min=1e-4).sqrt()).T
                self.means[label, index] = centres[index]
                self.shares[label, index] = len(group) / len(own)
