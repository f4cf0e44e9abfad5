"""How each architecture is trained: its loss, augmentation and schedule."""

import torch
from pydantic import Field
from torch import Tensor, nn

from .. import geometry
from ..architectures.network import DESIGN_POINTS
from ..data import Dataset
from .attackers import LearnedAERecipe, LGGANRecipe
from .classifiers import NetworkRecipe, OwnModelRecipe, TransformerRecipe
from .gan import AdversarialStart, FirstStage, PriorRecipe
from .recipe import (
    Recipe,
    SparseRecipe,
    Step,
    TurnedShare,
    some_turned,
    stacked,
    subset,
    uniform,
)
from .robust import RobustRecipe
from .segmenters import NetworkSegmenterRecipe, OwnSegmenterRecipe

# Upsampled points closer together than this repel each other.
_CROWDED = 0.03


class ReconstructionRecipe(SparseRecipe):
    needs_labels = False
    metric = "chamfer"

    turned_share: TurnedShare = 0.4
    reshapes: bool = Field(
        default=False, description="Vary the clouds' proportions, and mirror them."
    )

    def continued(self) -> Recipe:
        """The first cycle fits the shapes as they are and overfits them; later ones vary them."""
        return self.changed(reshapes=True, learning_rate=3e-3, weight_decay=0.05)

    def loss(self, model: nn.Module, batch: Dataset, step: Step) -> Tensor:
        points = _reshaped(stacked(batch)) if self.reshapes else stacked(batch)
        points = some_turned(points, self.turned_share)
        return geometry.chamfer(model(subset(points, step.size)), points).mean()

    def score(self, model: nn.Module, points: Tensor, batch: Dataset) -> Tensor:
        return geometry.chamfer(model(points), points)


class UpsamplingRecipe(SparseRecipe):
    """From half of a patch's points, slightly shaken, to all of them."""

    needs_labels = False
    metric = "chamfer"

    turned_share: TurnedShare = 2 / 3

    def loss(self, model: nn.Module, batch: Dataset, step: Step) -> Tensor:
        points = subset(some_turned(stacked(batch), self.turned_share), DESIGN_POINTS)
        patch = geometry.gather(
            points, geometry.knn(points, step.size, queries=points[:, :1])[:, 0]
        )
        # Shrunk so that half of its points are about as close together as all of a cloud's.
        scale = 0.5**0.5 * 1.2 ** uniform(patch, len(patch), 1, 1)
        patch = scale * patch
        given = subset(patch, patch.shape[1] // 2)
        shake = 0.005 * (1 + uniform(given, len(given), 1, 1))
        result = model(given + shake * torch.randn_like(given))
        gaps = geometry.neighbour_distances(result, 4)
        crowding = (_CROWDED - gaps).clamp(min=0).square().mean()
        return 1000 * (geometry.chamfer(result, patch).mean() + crowding)

    def score(self, model: nn.Module, points: Tensor, batch: Dataset) -> Tensor:
        return geometry.chamfer(model(0.5**0.5 * points[:, ::2]) / 0.5**0.5, points)


def _reshaped(points: Tensor) -> Tensor:
    """New objects of the same kind: other proportions, perhaps mirrored, at the same radius."""
    count = len(points)
    extent = points.abs().amax(dim=1, keepdim=True).clamp(min=1e-6)
    place = points / extent
    # Along each axis the inside moves and the ends stay, so that flat parts stay flat.
    slide = uniform(points, count, 1, 3) * points.new_tensor([0.05, 0.05, 0.2])
    swell = 0.25 * uniform(points, count, 1, 3)
    place = place + (slide + swell * place) * (1 - place.square())
    stretch = 1.3 ** uniform(points, count, 1, 3)
    stretch[..., 0] *= (uniform(points, count, 1) + 0.4).sign()
    varied = place * extent * stretch
    before, after = (cloud.norm(dim=2).amax(dim=1) for cloud in (points, varied))
    return varied * (before / after.clamp(min=1e-6))[:, None, None]


RECIPES = {
    "pointnet": NetworkRecipe(epochs=50, tilt=0, shift=0.05),
    "pointnet2-ssg": NetworkRecipe(epochs=24, sparse_until=(0.5, 0.9)),
    "pointnet2-msg": NetworkRecipe(epochs=17, sparse_until=(0.55, 0.92)),
    "dgcnn": NetworkRecipe(epochs=40, label_smoothing=0.2),
    "ldgcnn": NetworkRecipe(epochs=40, label_smoothing=0.2),
    "pct": TransformerRecipe(
        epochs=24,
        batch_size=48,
        sparse_until=(0.5, 0.91),
        label_smoothing=0.2,
        any_heading=False,
        tilt=0,
        jitter=0,
    ),
    "robust": RobustRecipe(epochs=90),
    "pointnet2-seg": NetworkSegmenterRecipe(
        epochs=60, batch_size=16, sparse_until=(0.6, 0.88), turned_share=0, shift=0.05
    ),
    "autoencoder": ReconstructionRecipe(
        epochs=160,
        learning_rate=4e-3,
        weight_decay=0.02,
        output_share=0.25,
        batch_size=64,
        sparse_until=(0, 0.7),
    ),
    "autoencoder-defense": ReconstructionRecipe(
        epochs=110,
        learning_rate=3e-3,
        weight_decay=0.05,
        output_share=0.25,
        batch_size=64,
        sparse_until=(0, 0.7),
        reshapes=True,
    ),
    "pu-net": UpsamplingRecipe(
        epochs=6, learning_rate=2e-3, weight_decay=0.01, sparse_until=(0.5, 0.8)
    ),
    "advgcgan": AdversarialStart(),
    "advgcgan-plus": FirstStage(epochs=120),
    "advgcgan-paper": FirstStage(
        epochs=2000, batch_size=12, learning_rate=1e-4, critic_rate=1e-4, critic_steps=5, warm_up=0
    ),
    "lg-gan": LGGANRecipe(epochs=10),
    "learned-ae": LearnedAERecipe(epochs=13),
    "r-gan": PriorRecipe(epochs=50),
    "l-gan": PriorRecipe(epochs=50),
}
OWN_MODEL, OWN_SEGMENTER = OwnModelRecipe(), OwnSegmenterRecipe()
