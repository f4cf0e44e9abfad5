"""Random displacement: as an attack, and as the control for any other."""

import torch
from torch import Tensor

from ..geometry import Clouds
from .base import Attack, Task, cloud_random
from .budgets import Budget

# Keeps the control's draws apart from those of any attack.
_CONTROL = 2**31


class Noise(Attack):
    """One random draw that fills the budget: uniform under L∞, of full length otherwise."""

    name = "noise"

    def adaptive(self) -> None:
        return None

    def propose(self, task: Task, budget: Budget) -> Tensor:
        count, size, _ = task.points.shape
        offsets = torch.stack([budget.noise(size, task.random(row)) for row in range(count)])
        return task.points + offsets.to(task.points)


def noise_control(clean: Clouds, points: Clouds, seed: int, first: int = 0) -> list[Tensor]:
    """The attack's own displacements, shuffled among the points and given random signs.

    Every norm of the displacement is the attack's, cloud by cloud, so whatever the control
    achieves is due to distortion alone.
    """
    controls = []
    for index, (before, after) in enumerate(zip(clean, points, strict=True), first):
        random = cloud_random(seed, index, _CONTROL)
        signs = torch.from_numpy(random.choice([-1.0, 1.0], before.shape)).to(before)
        controls.append(before + (after - before)[random.permutation(len(before))] * signs)
    return controls
