"""The state of a batch of searches, each at its own step of its own round."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


@dataclass
class Searches:
    """Every field has one entry a search: [R], or [R, N, 3] for clouds and offsets."""

    row: Tensor  # Which of the task's clouds.
    budget: Tensor
    radius: Tensor
    reach: Tensor  # As `Ball.reach`.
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
    first_gap: Tensor  # The clean cloud's distance, in logits, from fooling every view.

    round_won: Tensor
    record: Tensor  # The best progress of this round that was worth having.
    record_step: Tensor

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: Any) -> "Searches":
        return Searches(*(values[rows] for values in vars(self).values()))

    @staticmethod
    def join(parts: Sequence["Searches"]) -> "Searches":
        """A copy of the parts, end to end."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Searches(*(torch.cat(column) for column in columns))


@dataclass(eq=False)
class Cloud:
    """One cloud's searches that have not ended."""

    row: int
    moving: Searches
    # Those between two rounds. They go on together once no other is moving.
    waiting: list[Searches] = field(default_factory=list)
    # How many passes of the model its last step took.
    passes: int = 1

    def update(self, stepped: Searches, over: Tensor, ended: Tensor, is_own_pass: Tensor) -> None:
        self.moving, self.passes = stepped, int(is_own_pass.sum())
        if over.any():
            self.moving = stepped[~over]
            self.waiting.append(stepped[over & ~ended])
        if not len(self.moving):
            self.moving, self.waiting, self.passes = Searches.join(self.waiting), [], 1


def deal(clouds: Sequence[Cloud], workers: int) -> list[list[Cloud]]:
    """A hand for each worker, with near-equal numbers of passes."""
    hands: list[list[Cloud]] = [[] for _ in range(min(workers, len(clouds)))]
    loads = [0] * len(hands)
    for cloud in sorted(clouds, key=lambda cloud: -cloud.passes):
        lightest = loads.index(min(loads))
        hands[lightest].append(cloud)
        loads[lightest] += cloud.passes
    return hands


def bisect(interval: Tensor, up: Tensor) -> Tensor:
    """Move each value in use halfway to the upper end where ``up``, else to the lower end."""
    low, value, high = interval.unbind(dim=1)
    low, high = torch.where(up, value, low), torch.where(up, high, value)
    return torch.stack([low, (low + high) / 2, high], dim=1)
