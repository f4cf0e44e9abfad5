"""The loop's parts, chosen by settings. The papers' attacks are presets of them."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from ...errors import InputError
from ..core.attack import Attack
from ..core.criteria import Criterion
from ..core.task import Task
from . import fields, selection, stopping, updates
from .iterative import IterativeAttack, Steps
from .objective import Objective
from .rounds import Rounds
from .views import PENALTIES, Penalty, View


class GradientAttack(IterativeAttack):
    """By default Adam on a margin loss, projected onto the budget (Carlini and Wagner 2017).

    Other settings come into play with these: ``momentum`` with ``update="steepest"``; and
    ``penalty_weight``, ``smallest_by``, ``bisect_penalty`` and ``relaxation`` with a ``penalty``.

    Example:
        >>> import pointprobe as pp
        >>> attack = pp.attacks.GradientAttack(update="steepest", momentum=0.9, learning_rate=20)
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack(model, data.points, data.labels, budget=pp.L2(4)).success
        tensor([True])
    """

    steps: Steps = 200
    rounds: fields.RoundCount = 2
    random_start: fields.RandomStart = False
    loss: fields.Loss = "margin"
    kappa: fields.Kappa = 30.0
    update: fields.UpdateName = "adam"
    learning_rate: fields.LearningRate = 0.01
    momentum: fields.Momentum = 0.0
    decay: fields.Decay = False
    keep: fields.Keep = "smallest"
    needs_every_view: fields.NeedsEveryView = False
    projection: fields.Projection = "step"
    penalty: fields.PenaltyName = None
    penalty_weight: fields.PenaltyWeight = None
    smallest_by: fields.SmallestBy = "penalty"
    bisect_penalty: fields.BisectPenalty = True
    shrink_budget: fields.ShrinkBudget = False
    relaxation: fields.Relaxation = 1.0
    full_schedule: fields.FullSchedule = False

    def inert(self) -> dict[str, str]:
        is_last, is_single = self.keep == "last", self._round_count == 1
        has_soft_terms = self.is_penalised or self._overrides("regulariser")
        conditions = [
            (self.loss == "cross-entropy", "with loss=cross-entropy", ["kappa"]),
            (self.update != "steepest", f"with update={self.update}", ["momentum"]),
            (self.steps == 1, "in one step", ["momentum", "decay"]),
            (not self.has_several_views, "with one view", ["needs_every_view"]),
            (not self.is_penalised, "without a penalty", ["penalty_weight", "bisect_penalty"]),
            (not self.is_penalised, "without a penalty", ["smallest_by"]),
            (not has_soft_terms, "without a penalty", ["relaxation"]),
            (self.keep != "smallest", f"with keep={self.keep}", ["smallest_by"]),
            (is_single, "in one round", ["bisect_penalty", "shrink_budget", "relaxation"]),
            (is_last and is_single, "with keep=last", ["needs_every_view"]),
            (
                is_single and self.keep in ("last", "latest"),
                "in one whole round",
                ["full_schedule"],
            ),
            (self._round_count < self.rounds, "with keep=last and no random_start", ["rounds"]),
        ]
        return {name: why for holds, why, names in conditions if holds for name in names}

    def _overrides(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(IterativeAttack, hook)

    @property
    def is_penalised(self) -> bool:
        return self.penalty is not None

    @property
    def has_several_views(self) -> bool:
        """Whether more than one view has a say in which iterate is kept."""
        return self._overrides("views")

    @property
    def _round_count(self) -> int:
        """Rounds that run to their last iterate must differ, to be worth repeating."""
        bisects = self.shrink_budget or (self.is_penalised and self.bisect_penalty)
        differ = self.random_start or bisects or self.relaxation < 1
        return self.rounds if differ or self.keep != "last" else 1

    @property
    def _only_grows(self) -> bool:
        """Whether the smallest iterate is wanted, and nothing pulls later ones back."""
        return self.keep == "smallest" and not self.is_penalised

    def update_rule(self) -> updates.Update:
        update: updates.Update = updates.Adam(self.learning_rate)
        if self.update == "steepest":
            update = updates.Steepest(self.learning_rate / self.steps, self.momentum)
        elif self.update == "normalised":
            update = updates.Normalised(self.learning_rate)
        if self.decay:
            update = updates.Decaying(update, self.steps)
        return updates.ProjectedInLoss(update) if self.projection == "forward" else update

    def selection(self) -> selection.Strongest:
        return {
            "smallest": selection.Smallest(self.is_penalised and self.smallest_by == "penalty"),
            "strongest": selection.Strongest(),
            "latest": selection.Latest(),
            "last": selection.Last(),
        }[self.keep]

    def stop_rule(self) -> stopping.AfterSteps:
        if self.keep == "last":  # Nothing is chosen, so the last iterate needs no step of its own.
            return stopping.AfterSteps(self.steps - 1)
        if self.full_schedule or self.keep == "latest":
            return stopping.AfterSteps(self.steps)
        if not self._only_grows:
            return stopping.WithoutProgress(self.steps)
        return (stopping.AtFirstSuccess if self.shrink_budget else stopping.OnceTooLarge)(
            self.steps
        )

    def round_rule(self) -> Rounds:
        return Rounds(
            self._round_count,
            self.random_start,
            bisect_penalty=self.is_penalised and self.bisect_penalty,
            shrink_budget=self.shrink_budget,
            relaxation=self.relaxation,
            always=self.full_schedule,
            after_success=self._only_grows,
        )

    def view_loss(self, logits: Tensor, criterion: Criterion, first: Tensor) -> Tensor:
        if self.loss == "cross-entropy":
            return criterion.cross_entropy_loss(logits)
        hinge = criterion.margin_loss if self.loss == "margin" else criterion.lead_loss
        return hinge(logits, self.kappa)

    def objective(self, views: Sequence[View], penalty: Penalty | None) -> Objective:
        return replace(
            super().objective(views, penalty),
            needs_every_view=self.needs_every_view,
            is_hinged="kappa" in self.acting(),
        )

    def soft_constraint(self, task: Task) -> Penalty | None:
        if self.penalty is None:
            return None
        penalty = PENALTIES[self.penalty]
        return penalty._replace(weight=self.penalty_weight or penalty.weight)

    def typical_passes(self) -> float:
        """Rounds that may stop early took about a sixth of their steps on the bundled networks."""
        runs_out = self.full_schedule or self.keep in ("last", "latest")
        return self._round_count * self.steps if runs_out else min(self.steps, self.rounds * 35)

    def on_points(self) -> Attack:
        """A goal that is met by degrees has no first success, so the strongest iterate is kept."""
        super().on_points()
        if self.is_penalised:
            raise InputError(f"{self.label} does not apply to a segmenter, which needs a budget")
        return self.changed(keep="strongest") if self.keep in ("smallest", "latest") else self

    def adaptive(self) -> Attack:
        """The smallest iterate only just fools the attacker's own draw of a random defence."""
        if self.keep != "smallest":
            return self
        return self.changed(
            keep="strongest", smallest_by=type(self).model_fields["smallest_by"].default
        )

    @property
    def needs_budget(self) -> bool:
        uses_radius = self.shrink_budget or self.random_start or self.update == "steepest"
        return self.penalty is None or uses_radius or self.smallest_by == "budget"
