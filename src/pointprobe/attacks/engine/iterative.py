"""An attack that composes the loop from parts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from ... import geometry
from ...geometry import Clouds
from ..core.attack import Attack
from ..core.budgets import Ball
from ..core.criteria import Criterion
from ..core.judge import Proposal
from ..core.task import Task
from . import scheduler
from .balls import Balls
from .context import Context, PerCloud
from .loop import Loop
from .objective import Objective
from .rounds import Rounds
from .selection import Strongest
from .stopping import AfterSteps
from .updates import Update
from .views import Penalty, View, direct_view

Steps = Annotated[int, Field(ge=1, description="The most gradient steps in a round.")]


class IterativeAttack(Attack):
    """Runs the optimisation loop with the parts that its methods give.

    A subclass writes ``update_rule``, and overrides whatever else it needs. By default the loop
    lowers the criterion's cross-entropy loss for one round, and keeps the strongest iterate. Parts
    and hooks work on a batch of searches, and may be called from several threads at once.

    Example:
        >>> import pointprobe as pp
        >>> class Downhill(pp.attacks.Update):
        ...     def __call__(self, memory, seen, context):
        ...         return memory, context.offsets - seen.gradient
        >>> class Descent(pp.attacks.IterativeAttack):
        ...     def update_rule(self):
        ...         return Downhill()
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> Descent(steps=3)(model, data.points, data.labels, budget=pp.L2(1)).steps
        tensor([4])
    """

    steps: Steps = 100
    low_precision: bool = Field(
        default=True,
        description="Search with products in 16 bits where the processor and the model allow. "
        "Verdicts are float32.",
    )

    def update_rule(self) -> Update:
        """How an iterate moves on."""
        raise NotImplementedError

    def selection(self) -> Strongest:
        """Which iterate is kept."""
        return Strongest()

    def stop_rule(self) -> AfterSteps:
        """When a round ends."""
        return AfterSteps(self.steps)

    def round_rule(self) -> Rounds:
        """How rounds begin, and how many there are."""
        return Rounds()

    def view_loss(self, logits: Tensor, criterion: Criterion, first: Tensor) -> Tensor:
        """The loss [S] to lower on a view. ``first`` is the first view's logits."""
        return criterion.cross_entropy_loss(logits)

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        """The versions of a cloud that must fool the classifier. The first is the cloud itself."""
        yield [direct_view()]

    def regulariser(self, points: Tensor) -> Tensor | None:
        """A further loss [S] that does not involve the classifier."""
        return None

    def steer(self, gradient: Tensor, points: Tensor, context: Context) -> Tensor:
        """The gradient that the update is to follow."""
        return gradient

    def confine(self, offsets: Tensor, context: Context) -> Tensor:
        """The offsets that the attack allows itself, before the budget has its say."""
        return offsets

    def objective(self, views: Sequence[View], penalty: Penalty | None) -> Objective:
        return Objective(views, self.view_loss, penalty, self.regulariser, self.steer)

    def soft_constraint(self, task: Task) -> Penalty | None:
        return None

    @property
    def reads_budget(self) -> bool:
        """Whether its views or ``steer`` might, in which case budgets share no passes."""
        return not self._is_built_in

    def typical_passes(self) -> float:
        return self.steps

    def propose(self, task: Task, budget: Any) -> Clouds:
        return self.propose_all(task, [budget])[0].points

    def propose_all(self, task: Task, budgets: Sequence[Any]) -> list[Proposal]:
        with self.views(task) as views:
            return self.search(task, budgets, views, self.soft_constraint(task))

    def search(
        self,
        task: Task,
        budgets: Sequence[Ball | None],
        views: Sequence[View],
        penalty: Penalty | None,
    ) -> list[Proposal]:
        """Run the loop on ``task.points``."""
        is_threaded = task.classifier.capabilities.thread_safe and all(v.thread_safe for v in views)
        observe: Any = self.objective(views, penalty)
        if len(budgets) > 1 and task.points.is_cpu:
            observe = scheduler.sharing_passes(observe, self.reads_budget)
        balls, per_cloud = Balls(budgets, task), PerCloud(task.points, is_threaded)
        loop = Loop(
            partial(Context, task, _balls=balls, _confine=self.confine, _per_cloud=per_cloud),
            observe,
            self.update_rule(),
            self.selection(),
            self.stop_rule(),
            self.round_rule(),
            low_precision=self.low_precision and task.classifier.tolerates_rounding,
        )
        workers = geometry.worker_count() if is_threaded else 1
        return scheduler.run(loop, task, balls.radii, penalty.weight if penalty else 0.0, workers)
