"""What a recipe is: a loss, an augmentation and a schedule."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, NamedTuple

import torch
from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from ..data import Dataset
from ..data.frames import turned
from ..errors import InputError
from ..models import adapt
from ..architectures.network import DESIGN_POINTS
from ..models.victim import Victim
from ..settings import changed_dataclass
from .hardening import Hardening
from .optimiser import optimisers

Share = Annotated[float, Field(ge=0, le=1)]
BatchSize = Annotated[int, Field(ge=1, le=4096)]
# What a recipe has no use for if it runs plain Adam on whole clouds as they are.
PLAIN = ("weight_decay", "output_share", "turned_share", "sparse_until")


class Diverged(InputError):
    """Training has gone wrong in a way that more steps will not mend."""


class Step(NamedTuple):
    number: int
    progress: float  # The share of training that is done.
    size: int  # How many points of each cloud the model sees.
    hardening: Hardening | None
    opponent: Any  # An `Opponent`, where the recipe needs a victim.


class Turn(NamedTuple):
    """A loss, and which of the recipe's optimisers lower it before the next is worked out."""

    loss: Tensor
    steppers: slice = slice(None)


@dataclass(frozen=True)
class Recipe:
    needs_labels: ClassVar[bool] = True
    metric: ClassVar[str] = "accuracy"
    # Whether the network knows only the classes of which it saw clouds.
    drops_unseen_classes: ClassVar[bool] = False
    needs_victim: ClassVar[bool] = False
    # Inherited settings that mean nothing to this recipe.
    unused: ClassVar[tuple[str, ...]] = ()
    __pydantic_config__ = ConfigDict(allow_inf_nan=False)

    epochs: PositiveInt
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.1
    output_share: float | None = None
    batch_size: BatchSize = 32
    # Turning only some clouds makes the weights serve both frames in which ModelNet40 comes.
    turned_share: Share = 2 / 3
    # Sparse clouds are cheap: up to these shares of training, a quarter and half of the points.
    sparse_until: tuple[Share, Share] = (0.5, 0.85)

    def changed(self, settings: Mapping[str, Any]) -> "Recipe":
        """A copy with other values, which are checked."""
        return changed_dataclass(self, settings, "training", self.unused)

    def continued(self) -> "Recipe":
        """For weights that are trained already: half the rate, and no sparsest stage."""
        denser = (0, self.sparse_until[1] - 0.1)
        return replace(self, learning_rate=self.learning_rate / 2, sparse_until=denser)

    def prepare(self, model: nn.Module) -> None:
        """Give a new network whatever trained parts it starts from."""

    def after_epoch(self, model: nn.Module, data: Dataset, step: Step) -> None:
        """Set whatever is worked out from all of the training clouds. ``step`` was the last."""

    def samples(self, model: nn.Module, opponent: Any) -> dict[int, Tensor]:
        """Clouds to draw as training goes, by class."""
        return {}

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

    def turns(self, model: nn.Module, batch: Dataset, step: Step) -> Iterator[Turn]:
        yield Turn(self.loss(model, batch, step))

    def loss(self, model: nn.Module, batch: Dataset, step: Step) -> Tensor:
        raise NotImplementedError

    def score(self, model: nn.Module, points: Tensor, batch: Dataset) -> Tensor:
        """The metric for each of ``points``, which are the batch's in some frame."""
        return logits_of(model, points, points, batch).argmax(dim=1).cpu() == labelled(batch)[1]


def stacked(batch: Dataset) -> Tensor:
    assert isinstance(batch.points, Tensor)
    return batch.points


def labelled(batch: Dataset) -> tuple[Tensor, Tensor]:
    assert batch.labels is not None
    return stacked(batch), batch.labels.to(batch.points[0].device)


def logits_of(model: nn.Module, points: Tensor, clean: Tensor, batch: Dataset) -> Tensor:
    return Victim(adapt(model), clean, batch.frame).logits(points, torch.arange(len(points)))


def uniform(like: Tensor, *shape: int) -> Tensor:
    return (2 * torch.rand(shape) - 1).to(like)


def some_turned(points: Tensor, share: float) -> Tensor:
    chosen = torch.rand(len(points), 1, 1).to(points) < share
    return torch.where(chosen, turned(points), points)


def subset(points: Tensor, size: int) -> Tensor:
    return points[:, torch.randperm(points.shape[1])[:size]]
