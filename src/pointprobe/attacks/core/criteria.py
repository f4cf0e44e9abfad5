"""What counts as fooling a model: the margin, the losses and the verdict."""

import copy
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...geometry import Clouds

# A lead below this share of the largest logit may not survive another batch's rounding.
_SAFE_LEAD = 1e-5


class Criterion:
    """The goal of an attack, for each cloud of a batch (after Rauber et al. 2020).

    A subclass writes ``margin``, from which the losses and the verdict follow. Give it to an attack
    in place of the labels. Every tensor that it holds must have one entry a cloud.

    Args:
        labels: The true classes [B].

    Shapes:
        Every method takes logits [B, K] and returns one value a cloud.

    Example:
        >>> import pointprobe as pp
        >>> class OutOfTopThree(pp.attacks.Criterion):
        ...     def margin(self, logits):
        ...         own = logits.gather(1, self.labels[:, None])[:, 0]
        ...         return own - logits.topk(4).values[:, 2:].mean(dim=1)
        >>> data = pp.load_data("shapes", limit=1)
        >>> goal = OutOfTopThree(data.labels)
        >>> pp.attacks.PGD()(pp.load_model("pointnet"), data.points, goal, budget=pp.L2(4)).success
        tensor([True])
    """

    targets: Tensor | None = None
    # Whether it is met by degrees, so that a search goes on past the verdict.
    is_graded = False
    # Which points may move [B, N], if not all.
    movable: Tensor | None = None

    def __init__(self, labels: Tensor) -> None:
        self.labels = torch.as_tensor(labels)

    def margin(self, logits: Tensor) -> Tensor:
        """How far, in logits, the model is from being fooled; negative once it is."""
        raise NotImplementedError

    def is_met(self, logits: Tensor) -> Tensor:
        """The verdict."""
        return self.margin(logits) < 0

    def shortfall(self, logits: Tensor) -> Tensor:
        """The margin, made a little larger so that a negative one holds in any batch."""
        return self.margin(logits) + _SAFE_LEAD * logits.detach().amax(dim=1).abs()

    def lead_loss(self, logits: Tensor, kappa: float) -> Tensor:
        """Zero once the margin is below ``-kappa``."""
        return (self.shortfall(logits) + kappa).clamp(min=0)

    def margin_loss(self, logits: Tensor, kappa: float) -> Tensor:
        """Carlini and Wagner's loss: zero once the class aimed at leads all others by ``kappa``."""
        return self.lead_loss(logits, kappa)

    def cross_entropy_loss(self, logits: Tensor) -> Tensor:
        """A loss with no floor, for attacks that spend their whole budget."""
        return self.margin(logits)

    def soft_margin(self, logits: Tensor, softness: float) -> Tensor:
        """The margin, with classes within about ``softness`` logits sharing the gradient."""
        return self.margin(logits)

    def relaxed(self) -> "Criterion":
        """The goal on views of a cloud that need only be misclassified somehow."""
        return self

    def narrowed(self, logits: Tensor, rank: int) -> "Criterion":
        """The ``rank``-th most promising way to meet this goal, from the clean ``logits``."""
        return self

    def confined(self, offsets: Tensor) -> Tensor:
        """``offsets`` [B, N, 3], with zeros for the points that may not move."""
        return offsets if self.movable is None else offsets * self.movable[..., None].to(offsets)

    def sized(self, size: int) -> Self:
        """For the first ``size`` points of each cloud."""
        return self

    def __getitem__(self, rows: Tensor | slice | list[int]) -> Self:
        return self._mapped(lambda values: values[rows])

    def to(self, device: torch.device) -> Self:
        return self._mapped(lambda values: values.to(device))

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> Self:
        other = copy.copy(self)
        vars(other).update({k: function(v) for k, v in vars(self).items() if torch.is_tensor(v)})
        return other


class Untargeted(Criterion):
    """Met by any class but the label.

    Args:
        labels: The true classes [B].

    Example:
        >>> import pointprobe as pp, torch
        >>> pp.attacks.Untargeted(torch.tensor([0])).margin(torch.tensor([[3.0, 1, 2]]))
        tensor([1.])
    """

    def margin(self, logits: Tensor) -> Tensor:
        return _lead_of(self.labels, logits)

    def is_met(self, logits: Tensor) -> Tensor:
        return logits.argmax(dim=1) != self.labels

    def margin_loss(self, logits: Tensor, kappa: float) -> Tensor:
        """The class aimed at is the best wrong one."""
        rivals = without(logits, self.labels).argmax(dim=1)
        return (kappa - _lead_of(rivals, logits)).clamp(min=0)

    def cross_entropy_loss(self, logits: Tensor) -> Tensor:
        return logit_of(logits.log_softmax(dim=1), self.labels)

    def soft_margin(self, logits: Tensor, softness: float) -> Tensor:
        return _soft_lead_of(self.labels, logits, softness)

    def narrowed(self, logits: Tensor, rank: int) -> Criterion:
        wrong = without(logits, self.labels).topk(min(rank, logits.shape[1] - 1))
        return Targeted(self.labels, wrong.indices[:, -1])


class Targeted(Criterion):
    """Met by the target class alone.

    Args:
        labels: The true classes [B].
        targets: The classes [B] that the model is to give.

    Example:
        >>> import pointprobe as pp, torch
        >>> goal = pp.attacks.Targeted(torch.tensor([0]), torch.tensor([1]))
        >>> goal.margin(torch.tensor([[3.0, 1, 2]]))
        tensor([2.])
    """

    targets: Tensor

    def __init__(self, labels: Tensor, targets: Tensor) -> None:
        super().__init__(labels)
        self.targets = torch.as_tensor(targets)

    def margin(self, logits: Tensor) -> Tensor:
        return -_lead_of(self.targets, logits)

    def is_met(self, logits: Tensor) -> Tensor:
        return logits.argmax(dim=1) == self.targets

    def margin_loss(self, logits: Tensor, kappa: float) -> Tensor:
        return (self.margin(logits) + kappa).clamp(min=0)

    def cross_entropy_loss(self, logits: Tensor) -> Tensor:
        return -logit_of(logits.log_softmax(dim=1), self.targets)

    def soft_margin(self, logits: Tensor, softness: float) -> Tensor:
        return -_soft_lead_of(self.targets, logits, softness)

    def relaxed(self) -> Criterion:
        return Untargeted(self.labels)


def criterion_for(labels: Tensor, targets: Tensor | None) -> Criterion:
    return Untargeted(labels) if targets is None else Targeted(labels, targets)


def padded(rows: Clouds, value: float = 0) -> Tensor:
    """Values for each point of clouds of any sizes, as the batch that a criterion takes."""
    return rows if isinstance(rows, Tensor) else pad_sequence(list(rows), True, value)


def logit_of(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0]


def without(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.scatter(1, classes[:, None], -torch.inf)


def _lead_of(classes: Tensor, logits: Tensor) -> Tensor:
    return logit_of(logits, classes) - without(logits, classes).max(dim=1).values


def _soft_lead_of(classes: Tensor, logits: Tensor, softness: float) -> Tensor:
    return logit_of(logits, classes) - softness * without(logits / softness, classes).logsumexp(1)
