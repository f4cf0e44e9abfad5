"""What an attack's hooks may know of the searches in a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .base import Task
from .searches import Searches


@dataclass(frozen=True)
class Context:
    """Tensors have one entry a search."""

    task: Task
    searches: Searches
    # By row and function. A row is forgotten when its searches end.
    memory: dict[int, dict[Any, Tensor]]

    @property
    def rows(self) -> Tensor:
        return self.searches.row

    @property
    def clean(self) -> Tensor:
        return self.task.points[self.rows]

    def draw(self, make: Callable[[np.random.Generator], Any], purpose: int = 0) -> Tensor:
        """``make(random)`` for each search, fixed by its cloud, round, step and ``purpose``."""
        places = torch.stack([self.rows, self.searches.round, self.searches.step], dim=1)
        values = [make(self.task.random(*place, purpose)) for place in places.tolist()]
        return torch.from_numpy(np.stack(values)).to(self.task.points)

    def per_cloud(self, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """``compute(clean cloud)`` for each search, worked out once a cloud."""
        values = []
        for row in self.rows.tolist():
            known = self.memory.setdefault(row, {})
            if compute.__qualname__ not in known:
                known[compute.__qualname__] = compute(self.task.points[row])
            values.append(known[compute.__qualname__])
        return torch.stack(values)
