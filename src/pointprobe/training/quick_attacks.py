"""Attacks of a few steps, which training can afford on every batch."""

import torch.nn.functional as F
from torch import Tensor

from ..attacks import IFGM, L2, PGD, Attack, Budget, Points, Task
from ..attacks.engine.iterative import Steps
from ..attacks.suite.descent import Descent

# How far a moved point may travel in all.
_REACH = 0.45
# A patch of this share of a cloud's points moves as one, within these bounds on their number.
_PATCH, _FEWEST, _MOST = 1 / 32, 4, 32


class Relocation(Attack):
    """Moves the points that matter most down the gradient. Each counts as dropped and as added."""

    budget_kinds = (Points,)

    steps: Steps = 3

    def propose(self, task: Task, budget: Points) -> Tensor:
        points, gradient = task.points, task.gradient(task.points)
        chosen = gradient.norm(dim=2).topk(min(budget.count // 2, points.shape[1])).indices
        moves = points.new_zeros(points.shape[:2]).scatter(1, chosen, 1.0)[..., None]
        for step in range(self.steps):
            gradient = task.gradient(points) if step else gradient
            points = points - _REACH / self.steps * moves * F.normalize(gradient, dim=2, eps=1e-30)
        return points


def quick_attack(budget: Budget, steps: int, task: Task) -> Attack:
    """Within a ball, patches move together for an even seed, and single points for an odd one.

    A network that trains against one kind alone learns to undo it, and falls to the other.
    A segmenter always gets patches, which harm it more.
    """
    if isinstance(budget, Points):
        return Relocation(steps=steps)
    if task.seed % 2 and not task.classifier.segments:
        if isinstance(budget, L2):  # A random start would spend most of such a budget on noise.
            return IFGM(steps=steps, learning_rate=1.5)
        return PGD(steps=steps, learning_rate=2)
    softness, smoothing = (4, 0.7) if task.classifier.segments else (1, 0.9)
    return Descent(
        steps=steps,
        first_step=1.0,
        momentum=0,
        lead=None,
        softness=softness,
        knee=1,
        smoothing=smoothing,
        neighbours=min(max(round(_PATCH * task.points.shape[1]), _FEWEST), _MOST),
    )
