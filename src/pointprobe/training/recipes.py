"""How each architecture is trained: its loss, augmentation and schedule."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import geometry
from ..data import Dataset
from ..data.frames import turned
from ..models import adapt
from ..models.network import DESIGN_POINTS, Network
from ..models.victim import Victim
from .hardening import Hardening
from .optimiser import optimisers

# Upsampled points closer together than this repel each other.
_CROWDED = 0.03


@dataclass(frozen=True)
class Recipe:
    """The defaults are a classifier's."""

    needs_labels: ClassVar[bool] = True
    metric: ClassVar[str] = "accuracy"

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

    def points(self, available: int, progress: float) -> int:
        """How many points of each cloud to use at this stage."""
        quarter, half = self.sparse_until
        share = 0.25 if progress < quarter else 0.5 if progress < half else 1.0
        return max(round(min(available, DESIGN_POINTS) * share), 32)

    def optimisers(self, model: nn.Module) -> list[torch.optim.Optimizer]:
        return optimisers(model, self.weight_decay, self.output_share)

    def rate(self, progress: float) -> float:
        """A short linear rise, then a linear fall to zero."""
        return self.learning_rate * min(progress / 0.03, (1 - progress) / 0.97)

    def loss(
        self, model: nn.Module, batch: Dataset, size: int, hardening: Hardening | None
    ) -> Tensor:
        """The loss on a batch, of which the model sees ``size`` points a cloud."""
        assert batch.labels is not None
        points = _subset(_some_turned(_stack(batch), self.turned_share), size)
        stretch = 1.25 ** _uniform(points, len(points), 1, 3)
        clean = points * stretch + 0.05 * _uniform(points, len(points), 1, 3)
        points = hardening.mixed(model, clean, batch) if hardening else clean
        if not isinstance(model, Network):
            return F.cross_entropy(_logits(model, points, clean, batch), batch.labels)
        logits, penalty = model.compute_with_penalty(points)
        return F.cross_entropy(logits, batch.labels, label_smoothing=0.2) + penalty

    def score(self, model: nn.Module, points: Tensor, batch: Dataset) -> Tensor:
        """The metric for each of ``points``, which are the batch's in some frame."""
        assert batch.labels is not None
        return _logits(model, points, points, batch).argmax(dim=1) == batch.labels


@dataclass(frozen=True)
class OwnModelRecipe(Recipe):
    """Cautious fine-tuning, which assumes nothing about the layers."""

    def points(self, available: int, progress: float) -> int:
        return available

    def optimisers(self, model: nn.Module) -> list[torch.optim.Optimizer]:
        trainable = [weight for weight in model.parameters() if weight.requires_grad]
        return [torch.optim.AdamW(trainable, weight_decay=self.weight_decay)]


@dataclass(frozen=True)
class ReconstructionRecipe(Recipe):
    needs_labels = False
    metric = "chamfer"

    reshapes: bool = False

    def continued(self) -> Recipe:
        """The first cycle fits the shapes as they are and overfits them; later ones vary them."""
        return replace(self, reshapes=True, learning_rate=3e-3, weight_decay=0.05)

    def loss(
        self, model: nn.Module, batch: Dataset, size: int, hardening: Hardening | None
    ) -> Tensor:
        points = _reshaped(_stack(batch)) if self.reshapes else _stack(batch)
        points = _some_turned(points, self.turned_share)
        return geometry.chamfer(model(_subset(points, size)), points).mean()

    def score(self, model: nn.Module, points: Tensor, batch: Dataset) -> Tensor:
        return geometry.chamfer(model(points), points)


@dataclass(frozen=True)
class UpsamplingRecipe(Recipe):
    """From half of a patch's points, slightly shaken, to all of them."""

    needs_labels = False
    metric = "chamfer"

    def loss(
        self, model: nn.Module, batch: Dataset, size: int, hardening: Hardening | None
    ) -> Tensor:
        points = _subset(_some_turned(_stack(batch), self.turned_share), DESIGN_POINTS)
        patch = geometry.gather(points, geometry.knn(points, size, queries=points[:, :1])[:, 0])
        # Shrunk so that half of its points are about as close together as all of a cloud's.
        scale = 0.5**0.5 * 1.2 ** _uniform(patch, len(patch), 1, 1)
        patch = scale * patch
        given = _subset(patch, patch.shape[1] // 2)
        shake = 0.005 * (1 + _uniform(given, len(given), 1, 1))
        result = model(given + shake * torch.randn_like(given))
        gaps = geometry.neighbour_distances(result, 4)
        crowding = (_CROWDED - gaps).clamp(min=0).square().mean()
        return 1000 * (geometry.chamfer(result, patch).mean() + crowding)

    def score(self, model: nn.Module, points: Tensor, batch: Dataset) -> Tensor:
        return geometry.chamfer(model(0.5**0.5 * points[:, ::2]) / 0.5**0.5, points)


def _stack(batch: Dataset) -> Tensor:
    assert isinstance(batch.points, Tensor)
    return batch.points


def _logits(model: nn.Module, points: Tensor, clean: Tensor, batch: Dataset) -> Tensor:
    return Victim(adapt(model), clean, batch.frame).logits(points, torch.arange(len(points)))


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
    "autoencoder-defense": ReconstructionRecipe(
        epochs=110,
        learning_rate=3e-3,
        weight_decay=0.05,
        output_share=0.25,
        batch_size=64,
        turned_share=0.4,
        sparse_until=(0, 0.7),
        reshapes=True,
    ),
    "pu-net": UpsamplingRecipe(
        epochs=6, learning_rate=2e-3, weight_decay=0.01, sparse_until=(0.5, 0.8)
    ),
}
OWN_MODEL = OwnModelRecipe(epochs=10, learning_rate=5e-4, weight_decay=1e-4, turned_share=0)
