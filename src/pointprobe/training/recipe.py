"""What a recipe is: a loss, an augmentation and a schedule."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from ..architectures.network import DESIGN_POINTS
from ..attacks import Budget
from ..data import Dataset
from ..data.frames import turned
from ..errors import InputError
from ..models import Classifier
from ..settings import Settings
from .hardening import Hardening
from .optimiser import optimisers

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Epochs = Annotated[int, Field(ge=1, description="How often every cloud is seen.")]
LearningRate = Annotated[float, Field(gt=0, description="The rate at its peak.")]
BatchSize = Annotated[int, Field(ge=1, le=4096, description="The clouds of one step.")]
WeightDecay = Annotated[Weight, Field(description="How fast the weight matrices shrink.")]
# Turning only some clouds makes the weights serve both frames in which ModelNet40 comes.
TurnedShare = Annotated[Share, Field(description="The share of clouds turned about the up axis.")]
CriticRate = Annotated[float, Field(gt=0, description="The critic's learning rate.")]
CriticSteps = Annotated[int, Field(ge=1, description="For each step of the generator.")]


class Diverged(InputError):
    """Training has gone wrong in a way that more steps will not mend."""


class Step(NamedTuple):
    number: int
    progress: float  # The share of training that is done.
    size: int  # How many points of each cloud the model sees.
    hardening: Hardening | None
    opponent: Any  # The victim, where the recipe needs one.


class Turn(NamedTuple):
    """A loss, and which of the recipe's optimisers lower it before the next is worked out."""

    loss: Tensor
    steppers: slice = slice(None)


class Recipe(Settings):
    needs_labels: ClassVar[bool] = True
    metric: ClassVar[str] = "accuracy"
    # Whether the network knows only the classes of which it saw clouds.
    drops_unseen_classes: ClassVar[bool] = False
    segments: ClassVar[bool] = False
    needs_victim: ClassVar[bool] = False
    # Whether it always trains adversarially, with an attack of its own.
    hardens: ClassVar[bool] = False

    epochs: Epochs
    learning_rate: LearningRate = 3e-3
    batch_size: BatchSize = 32

    def continued(self) -> "Recipe":
        """For weights that are trained already."""
        return self.changed(learning_rate=self.learning_rate / 2)

    def prepare(self, model: nn.Module) -> None:
        """Give a new network whatever trained parts it starts from."""

    def after_epoch(self, model: nn.Module, data: Dataset, step: Step) -> None:
        """Set whatever is worked out from all of the training clouds. ``step`` was the last."""

    def samples(self, model: nn.Module, opponent: Any) -> dict[int, Tensor]:
        """Clouds to draw as training goes, by class."""
        return {}

    def order(self, clouds: int) -> Tensor:
        """The positions of the clouds that an epoch goes through."""
        return torch.randperm(clouds)

    def points(self, available: int, progress: float) -> int:
        """How many points of each cloud to use at this stage."""
        return available

    def optimisers(self, model: nn.Module) -> list[torch.optim.Optimizer]:
        raise NotImplementedError

    def rate(self, progress: float) -> float:
        """A short linear rise, then a linear fall to zero."""
        return self.learning_rate * min(progress / 0.03, (1 - progress) / 0.97)

    def turns(self, model: nn.Module, batch: Dataset, step: Step) -> Iterator[Turn]:
        yield Turn(self.loss(model, batch, step))

    def loss(self, model: nn.Module, batch: Dataset, step: Step) -> Tensor:
        raise NotImplementedError

    def score(self, model: nn.Module, points: Tensor, batch: Dataset) -> Tensor:
        """The metric for each of ``points``, which are the batch's in some frame."""
        raise NotImplementedError

    def withstands(
        self, model: nn.Module, data: Dataset, hardening: Hardening, budget: Budget
    ) -> Tensor:
        """Which clouds a classifier gets right under a quick attack, or their IoU: [B]."""
        raise NotImplementedError


class SparseRecipe(Recipe):
    """Muon and AdamW, on clouds that are sparse, and so cheap, for much of the time."""

    weight_decay: WeightDecay = 0.1
    output_share: float | None = Field(
        default=None,
        description="If given, Muon takes the output layer, at this share of the rate.",
    )
    sparse_until: tuple[Share, Share] = Field(
        default=(0.5, 0.85),
        description="Up to these shares of training, use a quarter and then half of the points.",
    )

    def continued(self) -> Recipe:
        """With no sparsest stage."""
        return super().continued().changed(sparse_until=(0, self.sparse_until[1] - 0.1))

    def points(self, available: int, progress: float) -> int:
        return thinned(available, progress, self.sparse_until)

    def optimisers(self, model: nn.Module) -> list[torch.optim.Optimizer]:
        return optimisers(model, self.weight_decay, self.output_share)


def thinned(available: int, progress: float, sparse_until: tuple[float, float]) -> int:
    quarter, half = sparse_until
    share = 0.25 if progress < quarter else 0.5 if progress < half else 1.0
    return max(round(min(available, DESIGN_POINTS) * share), 32)


def stacked(batch: Dataset) -> Tensor:
    assert isinstance(batch.points, Tensor)
    return batch.points


def labelled(batch: Dataset) -> tuple[Tensor, Tensor]:
    assert batch.labels is not None
    return stacked(batch), batch.labels.to(batch.points[0].device)


def logits_of(classifier: Classifier, points: Tensor, batch: Dataset) -> Tensor:
    """For ``points``, placed as the model would want the clouds of ``batch`` to be."""
    seed = int(torch.randint(2**31, ())) if classifier.defense else 0
    logits = classifier.attack_logits(points.to(classifier.device), classifier.origin(batch), seed)
    return logits.to(points.device)


def with_clouds(
    batch: Dataset,
    points: Tensor,
    features: Tensor | None = None,
    point_labels: Tensor | None = None,
) -> Dataset:
    """The batch's labels and frames, for other clouds."""
    names = () if features is None else batch.feature_names
    return replace(
        batch,
        points=points.detach(),
        features=features,
        feature_names=names,
        point_labels=point_labels,
    )


def uniform(like: Tensor, *shape: int) -> Tensor:
    return (2 * torch.rand(shape) - 1).to(like)


def some_turned(points: Tensor, share: float) -> Tensor:
    chosen = torch.rand(len(points), 1, 1).to(points) < share
    return torch.where(chosen, turned(points), points)


def subset(points: Tensor, size: int) -> Tensor:
    return points[:, torch.randperm(points.shape[1])[:size]]
