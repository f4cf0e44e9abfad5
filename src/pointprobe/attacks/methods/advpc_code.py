"""AdvPC as its authors' code runs it, which differs from their paper."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..core.task import Task
from ..engine import fields
from ..engine.views import View
from .advpc import AdvPC


class AdvPCCode(AdvPC):
    """AdvPC as its authors' code has it (Hamdi et al. 2020), with an L2 penalty.

    The margins are zero on the reconstruction and for targets, and an iterate must fool both views.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.AdvPCCode(steps=5)
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.18)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "advpc-code"

    penalty: fields.PenaltyName = "l2"
    bisect_penalty: fields.BisectPenalty = False
    relaxation: fields.Relaxation = 0.5
    smallest_by: fields.SmallestBy = "budget"
    projection: fields.Projection = "forward"
    needs_every_view: fields.NeedsEveryView = True

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        without_lead = self.model_copy(update={"kappa": 0.0}).view_loss
        with super().views(task) as (direct, *rebuilt):
            if task.targets is not None:
                direct = direct._replace(loss=without_lead)
            yield [direct, *(view._replace(loss=without_lead) for view in rebuilt)]
