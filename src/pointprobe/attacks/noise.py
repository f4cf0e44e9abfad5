"""Random displacement."""

import torch
from torch import Tensor

from .base import Attack, Task
from .budgets import Ball


class Noise(Attack):
    """One random draw that fills the budget: uniform under L∞, of full length otherwise."""

    name = "noise"

    def adaptive(self) -> None:
        return None

    def propose(self, task: Task, budget: Ball) -> Tensor:
        count, size, _ = task.points.shape
        offsets = torch.stack([budget.noise(size, task.random(row)) for row in range(count)])
        return task.points + offsets.to(task.points)
