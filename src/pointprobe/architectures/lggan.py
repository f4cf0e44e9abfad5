"""LG-GAN (Zhou et al. 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import geometry
from .layers import linear, mlp, stack
from .network import Network
from .punet import PUNet

_NEIGHBOURS, _WIDTH = 8, 64
# A 1 among hundreds of features takes many epochs to be heard.
_LOUDNESS = 8


class PatchCritic(nn.Module):
    """A graph network that scores one patch for every 16 points: [B, N, 3] -> [B, N / 16]."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = stack(3, _WIDTH, _WIDTH)
        self.stages = nn.ModuleList(
            nn.ModuleList(nn.Linear(2 * _WIDTH, _WIDTH) for _ in range(4)) for _ in range(2)
        )
        self.output = nn.Linear(_WIDTH, 1)

    def forward(self, points: Tensor) -> Tensor:
        offsets = geometry.gather(points, geometry.knn(points, _NEIGHBOURS)) - points[:, :, None]
        x = mlp(offsets, self.encoder, 0.2).amax(dim=2)
        for stage in self.stages:
            chosen = geometry.farthest_points(points, -(-points.shape[1] // 4))
            centres = geometry.gather(points, chosen)
            x = geometry.gather(x, geometry.knn(points, _NEIGHBOURS, centres)).amax(dim=2)
            points, graph = centres, geometry.knn(centres, _NEIGHBOURS)
            for layer in stage.children():
                own = geometry.activate(x, 0.2)
                x = x + linear(torch.cat([own, geometry.gather(own, graph).mean(2)], dim=2), layer)
        return linear(x, self.output)[..., 0]


class LGGAN(Network):
    """Moves a cloud's points towards a target class in one pass. Called on clouds, its critic."""

    classifies = False
    # Which classes it was trained to aim at.
    aims: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.register_buffer("aims", torch.ones(classes, dtype=torch.bool))
        self.generator, self.critic = PUNet(rate=1, conditions=classes), PatchCritic()

    def perturb(self, points: Tensor, targets: Tensor) -> Tensor:
        return self.generator.compute(
            points, _LOUDNESS * F.one_hot(targets, self.classes).to(points)
        )

    def wrong_classes(self, labels: Tensor, draws: Tensor) -> Tensor:
        """For each label, one of its other aims, picked by uniform ``draws`` [B, classes]."""
        scores = draws.to(labels.device) + 2 * self.aims
        return scores.scatter(1, labels[:, None], -1.0).argmax(dim=1)

    def compute(self, points: Tensor) -> Tensor:
        return self.critic(points).mean(dim=1, keepdim=True)
