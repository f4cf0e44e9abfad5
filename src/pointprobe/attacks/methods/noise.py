"""Random displacement."""

from torch import Tensor

from ..core.attack import Attack
from ..core.budgets import Ball
from ..core.task import Task


class Noise(Attack):
    """One random draw that fills the budget: uniform under L∞, of full length otherwise.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.Noise()
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.04)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "noise"
    serves_segmenters = True

    def adaptive(self) -> None:
        return None

    def propose(self, task: Task, budget: Ball) -> Tensor:
        radius = task.radius(budget)
        return task.points + budget.noise(task.draws, task.points.shape[1], radius)
