"""How each architecture is trained: its loss, augmentation and schedule."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import geometry
from ..data.frames import turned
from ..models.network import Network


@dataclass(frozen=True)
class Recipe:
    """The defaults are a classifier's."""

    needs_labels: ClassVar[bool] = True

    epochs: int
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    output_share: float | None = None
    batch_size: int = 32
    # Turning only some clouds makes the weights serve both frames in which ModelNet40 comes.
    turned_share: float = 2 / 3
    # Sparse clouds are cheap: up to these shares of training, a quarter and half of the points.
    sparse_until: tuple[float, float] = (0.5, 0.85)

    def continued(self) -> "Recipe":
        """For weights that are trained already: half the rate, and no sparsest stage."""
        denser = (0, self.sparse_until[1] - 0.1)
        return replace(self, learning_rate=self.learning_rate / 2, sparse_until=denser)

    def point_share(self, progress: float) -> float:
        quarter, half = self.sparse_until
        return 0.25 if progress < quarter else 0.5 if progress < half else 1.0

    def rate(self, progress: float) -> float:
        """A short linear rise, then a linear fall to zero."""
        return self.learning_rate * min(progress / 0.03, (1 - progress) / 0.97)

    def loss(self, network: Network, points: Tensor, labels: Tensor, size: int) -> Tensor:
        """The loss on a batch, of which the network sees ``size`` points a cloud."""
        points = _subset(_some_turned(points, self.turned_share), size)
        stretch = 1.25 ** _uniform(points, len(points), 1, 3)
        points = points * stretch + 0.05 * _uniform(points, len(points), 1, 3)
        logits, penalty = network.compute_with_penalty(points)
        return F.cross_entropy(logits, labels, label_smoothing=0.2) + penalty

    def score(self, outputs: Tensor, points: Tensor, labels: Tensor) -> tuple[str, Tensor]:
        """The name of the measure of quality, and its value for each cloud."""
        return "accuracy", (outputs.argmax(dim=1) == labels).double()


@dataclass(frozen=True)
class ReconstructionRecipe(Recipe):
    needs_labels = False

    reshapes: bool = False

    def continued(self) -> Recipe:
        """The first cycle fits the shapes as they are and overfits them; later ones vary them."""
        return replace(self, reshapes=True, learning_rate=3e-3, weight_decay=0.05)

    def loss(self, network: Network, points: Tensor, labels: Tensor, size: int) -> Tensor:
        points = _some_turned(_reshaped(points) if self.reshapes else points, self.turned_share)
        return geometry.chamfer(network(_subset(points, size)), points).mean()

    def score(self, outputs: Tensor, points: Tensor, labels: Tensor) -> tuple[str, Tensor]:
        return "chamfer", geometry.chamfer(outputs, points).double()


def _uniform(like: Tensor, *shape: int) -> Tensor:
    return (2 * torch.rand(shape) - 1).to(like)


def _some_turned(points: Tensor, share: float) -> Tensor:
    chosen = torch.rand(len(points), 1, 1).to(points) < share
    return torch.where(chosen, turned(points), points)


def _reshaped(points: Tensor) -> Tensor:
    """New objects of the same kind: other proportions, perhaps mirrored, at the same radius."""
    count = len(points)
    extent = points.abs().amax(dim=1, keepdim=True).clamp(min=1e-6)
    place = points / extent
    # Along each axis the inside moves and the ends stay, so that flat parts stay flat.
    slide = _uniform(points, count, 1, 3) * points.new_tensor([0.05, 0.05, 0.2])
    swell = 0.25 * _uniform(points, count, 1, 3)
    place = place + (slide + swell * place) * (1 - place.square())
    stretch = 1.3 ** _uniform(points, count, 1, 3)
    stretch[..., 0] *= (_uniform(points, count, 1) + 0.4).sign()
    varied = place * extent * stretch
    before, after = (cloud.norm(dim=2).amax(dim=1) for cloud in (points, varied))
    return varied * (before / after.clamp(min=1e-6))[:, None, None]


def _subset(points: Tensor, size: int) -> Tensor:
    return points[:, torch.randperm(points.shape[1])[:size]]


RECIPES = {
    "pointnet": Recipe(epochs=50),
    "pointnet2-ssg": Recipe(epochs=24, sparse_until=(0.5, 0.9)),
    "pointnet2-msg": Recipe(epochs=17, sparse_until=(0.55, 0.92)),
    "dgcnn": Recipe(epochs=40),
    "ldgcnn": Recipe(epochs=40),
    "autoencoder": ReconstructionRecipe(
        epochs=160,
        learning_rate=4e-3,
        weight_decay=0.02,
        output_share=0.25,
        batch_size=64,
        turned_share=0.4,
        sparse_until=(0, 0.7),
    ),
}
