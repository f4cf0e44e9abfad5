"""The state of a batch of searches, each at its own step of its own round."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass
class Searches:
    """Every field has one entry a search: [R], or [R, N, 3] for clouds and offsets."""

    row: Tensor  # Which of the task's clouds.
    # The sorted budgets, first to last, that share this search: none has constrained it yet.
    first: Tensor
    last: Tensor
    spent: Tensor

    round: Tensor
    failures: Tensor  # Rounds that ended before any success.
    step: Tensor
    offsets: Tensor
    mean: Tensor  # Adam's two moments.
    square: Tensor

    # Bisections, each [R, 3]: lower end, value in use, upper end.
    weight: Tensor  # Of the penalty.
    shrinkage: Tensor  # The share of the budget.

    kept: Tensor
    kept_rank: Tensor  # 2 if it fools every view, 1 if the classifier alone, else 0.
    kept_score: Tensor  # Lower is better within a rank.

    round_won: Tensor
    record: Tensor  # The best progress of this round that was worth having.
    record_step: Tensor

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: Any) -> "Searches":
        return Searches(*(field[rows] for field in vars(self).values()))

    @staticmethod
    def join(parts: Sequence["Searches"]) -> "Searches":
        """A copy of the parts, end to end."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Searches(*(torch.cat(column) for column in columns))


def deal(parts: Sequence[Searches], hands: int) -> Iterator[list[Searches]]:
    """Cut the searches into at most ``hands`` batches of near-equal size, without copying."""
    total = sum(map(len, parts))
    hands = min(hands, total)
    for hand in range(hands):
        start, stop, batch = total * hand // hands, total * (hand + 1) // hands, []
        for part in parts:
            if stop > 0 and start < len(part):
                batch.append(part[max(start, 0) : stop])
            start, stop = start - len(part), stop - len(part)
        yield batch


def bisect(interval: Tensor, up: Tensor) -> Tensor:
    """Move each value in use halfway to the upper end where ``up``, else to the lower end."""
    low, value, high = interval.unbind(dim=1)
    low, high = torch.where(up, value, low), torch.where(up, high, value)
    return torch.stack([low, (low + high) / 2, high], dim=1)
