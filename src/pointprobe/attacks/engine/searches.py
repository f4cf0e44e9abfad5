"""The state of a batch of searches. A search attacks one cloud within one budget."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

# The rank of an iterate that fools every view. One that fools only the first has rank 1.
FOOLS_ALL = 2


class Kept(NamedTuple):
    """The best iterate so far."""

    offsets: Tensor
    rank: Tensor
    score: Tensor  # Lower is better within a rank.


class Bisection(NamedTuple):
    low: Tensor
    value: Tensor
    high: Tensor

    def moved(self, up: Tensor) -> "Bisection":
        """Each value goes halfway to the upper end where ``up``, else to the lower end.

        With no upper end to go towards, it doubles.
        """
        low, high = torch.where(up, self.value, self.low), torch.where(up, self.high, self.value)
        return Bisection(low, torch.where(high.isinf(), 2 * low, (low + high) / 2), high)


class Searches(NamedTuple):
    """Every tensor has one entry a search: [S], or [S, N, 3] for offsets."""

    row: Tensor  # Which of the task's clouds.
    budget: Tensor  # Which of the budgets.
    radius: Bisection  # How much of that budget the round may use.
    penalty_weight: Bisection
    relaxation: Tensor  # A factor on the penalty and the regulariser.
    round: Tensor
    spent: Tensor  # Steps, over all rounds.
    kept: Kept

    # The rest begins anew with each round.
    step: Tensor
    offsets: Tensor  # The iterate, less the clean cloud. It is always within the budget.
    has_won: Tensor  # Whether an iterate has fooled every view.
    is_over: Tensor
    is_stuck: Tensor  # Whether it needed a gradient to start, and had none.
    has_own_pass: Tensor  # False if its last pass was shared with an earlier search.
    update_memory: Any = ()
    stop_memory: Any = ()

    def select(self, index: Any) -> "Searches":
        if isinstance(index, Tensor) and index.dtype == torch.bool:
            index = index.nonzero()[:, 0]  # One wait for the device, and not one a tensor.
        return map_tensors(lambda values: values[index], self)

    @staticmethod
    def join(parts: Sequence["Searches"]) -> "Searches":
        return parts[0] if len(parts) == 1 else map_tensors(lambda *x: torch.cat(x), *parts)


class Observation(NamedTuple):
    """What one pass shows about each search's iterate."""

    rank: Tensor
    gap: Tensor  # The logits by which it falls short of fooling every view.
    loss: Tensor  # Of the views, without the penalty.
    penalty: Tensor  # Before its weight; zero if there is none.
    gradient: Tensor
    is_stuck: Tensor  # Whether it has yet to fool the model, which gave no gradient.
    has_own_pass: Tensor


def map_tensors(function: Callable[..., Tensor], *states: Any) -> Any:
    """``function`` of the matching tensors of states, which are tensors or tuples of states."""
    first = states[0]
    if isinstance(first, Tensor):
        return function(*states)
    parts = [map_tensors(function, *matching) for matching in zip(*states, strict=True)]
    return first._make(parts) if hasattr(first, "_make") else tuple(parts)


def choose(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """``torch.where`` for offsets [S, N, 3], by one ``condition`` a search."""
    return torch.where(condition[:, None, None], chosen, otherwise)
