"""What every attack is: settings, and a way to propose clouds to the judge."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ... import geometry
from ...architectures.capabilities import capabilities_of
from ...data import Dataset
from ...data.dataset import checked_labels, checked_point_labels
from ...errors import InputError, check_whole
from ...geometry import Clouds
from ...models import Classifier
from ...models.accelerating import accelerated
from ...models.classes import in_numbering_of
from ...models.interface import Model
from ...models.modes import deterministic, frozen
from ...models.probing import as_classifier
from ...randomness import seeded
from ...settings import Settings, with_section
from .budgets import Ball, Budget, check_on_points
from .confirming import confirmed
from .controls import matched_noise
from .criteria import Criterion, criterion_for
from .judge import Proposal, Result, judge, masking_doubt
from .point_criteria import criterion_of
from .task import Task

# The most points in one task, which bounds what an attack may keep for each of its clouds.
_TASK_POINTS = 2**18
_SHAPES = "Clouds [B, N, 3], or a list of [N, 3], and labels [B] give a ``Result``."


class Attack(Settings):
    """An attack holds settings only. A subclass declares them as fields and writes ``propose``.

    Calling it attacks a model; the judge then enforces the budget and decides success.

    Example:
        >>> import pointprobe as pp
        >>> class Lift(pp.attacks.Attack):
        ...     by: float = 1.0
        ...     def propose(self, task, budget):
        ...         return task.points + self.by
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=2)
        >>> result = Lift(by=0.5)(model, data.points, data.labels, budget=pp.Linf(0.1))
        >>> bool(result.distances["linf"].max() <= 0.1)
        True
    """

    name: ClassVar[str] = ""
    # The budgets that it works within. With none, it gets rows of its own.
    budget_kinds: ClassVar[tuple[type[Budget], ...]] = (Ball,)
    # Whether the points of a result of the same size correspond to the clean ones by index.
    keeps_order: ClassVar[bool] = True
    # Whether it tests for masked gradients and stands for every attack: the standard suite.
    is_suite: ClassVar[bool] = False
    # Whether it looks for each cloud's smallest budget, and tests the gradient at every cloud.
    finds_smallest: ClassVar[bool] = False
    # Whether it serves a model that labels points. Each built-in attack says so for itself.
    serves_segmenters: ClassVar[bool] = False

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        super().__pydantic_init_subclass__(**keywords)
        cls.__doc__ = cls.__doc__ and with_section(cls.__doc__, "Shapes", [_SHAPES])

    def __call__(
        self,
        model: Model,
        points: Clouds,
        labels: Any,
        *,
        budget: Budget | None = None,
        target: Any = None,
        categories: Any = None,
        seed: int = 0,
    ) -> Result:
        """Attack ``model``, which is left as it was.

        Args:
            model: A module or function from [B, N, 3] to logits [B, K].
            points: Clouds [B, N, 3], or a list of [N, 3], z up and within the unit sphere.
            labels: Their true classes [B], a segmenter's [B, N], or a ``Criterion``.
            budget: How far each cloud may change.
            target: One class, or one a cloud, which makes the attack targeted.
            categories: For a segmenter of parts, each object's category [B].
            seed: The same seed gives the same clouds.
        """
        return self.sweep(
            model, points, labels, budgets=[budget], target=target, categories=categories, seed=seed
        )[0]

    @torch.inference_mode(False)
    def sweep(
        self,
        model: Model,
        points: Clouds,
        labels: Any,
        *,
        budgets: Sequence[Budget | None],
        target: Any = None,
        categories: Any = None,
        seed: int = 0,
    ) -> list[Result]:
        """The results of one call a budget, for less work where the attack can share it."""
        self.check(budgets)
        check_whole("seed", seed, 0)
        if any(budget and budget.unit for budget in budgets):
            raise InputError("bare clouds have no units; give such a budget to evaluate")
        data = Dataset(as_float32(Dataset(points).points), categories)
        classifier = as_classifier(model, len(points[0]))
        if classifier.segments:
            criterion = _point_criterion(labels, target, data, classifier)
        elif categories is not None:
            raise InputError("only a segmenter takes categories")
        else:
            criterion = _checked_criterion(labels, target, len(data), classifier.class_count(data))
        results = [
            judge(classifier, data, criterion, proposal, budget, seed, paired=self.keeps_order)
            for proposal, budget in zip(
                self.run(classifier, data, criterion, budgets, seed), budgets, strict=True
            )
        ]
        for result in results:
            if doubt := masking_doubt(result.masked & ~result.success):
                raise InputError(f"the model {doubt}")
        return results

    def run(
        self,
        classifier: Classifier,
        data: Dataset,
        criterion: Criterion,
        budgets: Sequence[Budget | None],
        seed: int,
        *,
        first: int = 0,
        advance: Callable[[int], None] = lambda _: None,
    ) -> list[Proposal]:
        """A proposal for each budget. ``data`` starts at position ``first`` of its set."""
        if classifier.segments:
            check_on_points(budgets)
            if (form := self.on_points()) is not self:
                return form.run(
                    classifier, data, criterion, budgets, seed, first=first, advance=advance
                )
        groups = [
            group[span]
            for group in geometry.indices_by_size(data.points)
            for span in geometry.spans(len(group), _TASK_POINTS // len(data.points[group[0]]))
        ]
        # The user's own attack reads one `budget.epsilon`, so each cloud gets a budget of its own.
        is_converted = not self._is_built_in and any(own and own.unit for own in budgets)
        if is_converted:
            groups = [[row] for row in range(len(data))]
        found = []
        with frozen(classifier.model), deterministic(classifier.device):
            searched = self.searched(classifier, data)
            for rows in groups:
                positions = [first + row for row in rows]
                task = Task.of(searched, data.select(rows), criterion[rows], positions, seed)
                own = [_in_frame(b, task.data) for b in budgets] if is_converted else budgets
                found.append(confirmed(self._checked, replace(task, advance=advance), own))
        return [Proposal.joined(parts, groups) for parts in zip(*found, strict=True)]

    def searched(self, classifier: Classifier, data: Dataset) -> Classifier:
        """The classifier with a faster equivalent, if it has one that attacking ``data`` repays."""
        return accelerated(classifier, data, self.typical_passes())

    def _checked(self, task: Task, budgets: Sequence[Budget | None]) -> list[Proposal]:
        proposals = self._within_memory(task, budgets)
        task.check()
        if any(len(proposal.points) != len(task) for proposal in proposals):
            raise InputError(f"{self.label} must return one cloud for each it is given")
        return proposals

    def _within_memory(self, task: Task, budgets: Sequence[Budget | None]) -> list[Proposal]:
        """If the device's memory runs out, start again with half the batch."""
        while True:
            try:
                with seeded(task.draws[:1].seeds()[0]), torch.enable_grad():
                    return self.propose_all(task, budgets)
            except torch.OutOfMemoryError:
                if task.batch_size == 1:
                    raise
                task = replace(task, batch_size=task.batch_size // 2)

    def propose(self, task: Task, budget: Any) -> Clouds:
        """One adversarial cloud for each of ``task.points``. The judge enforces the budget."""
        raise NotImplementedError

    def propose_all(self, task: Task, budgets: Sequence[Any]) -> list[Proposal]:
        """As ``propose``, for an attack that shares work between budgets."""
        proposals = []
        for budget in budgets:
            passes = torch.zeros_like(task.positions)
            own = replace(task, points=task.points.clone(), gradient_passes=passes)
            proposals.append(Proposal(self.propose(own, budget), passes))
            task.advance(len(task))
        return proposals

    def helpers(self) -> dict[str, Any]:
        """The networks that it uses beside the victim, loaded, by the setting that names them."""
        return {}

    def reconstructor(self) -> Callable[[Tensor], Tensor] | None:
        """Any auto-encoder that it attacks through. A run checks it, and reports what it does."""
        return None

    @property
    def is_batch_invariant(self) -> bool:
        """Whether each cloud's result is the same in any batch, on a model for which that holds."""
        helpers = self.helpers().values()
        return self._is_built_in and all(
            capabilities_of(helper).batch_invariant for helper in helpers
        )

    @property
    def _is_built_in(self) -> bool:
        return type(self).__module__.startswith("pointprobe.")

    def typical_passes(self) -> float:
        """Gradient passes of the model that a cloud takes, for estimates of time."""
        return 1

    def on_points(self) -> "Attack":
        """The form to run on a segmenter, or the attack itself if that is one already."""
        ours = next(vars(k) for k in type(self).__mro__ if k.__module__.startswith("pointprobe."))
        if ours.get("name") and not ours.get("serves_segmenters"):
            raise InputError(
                f"{self.label} does not apply to a segmenter; standard, pgd, 3d-adv and "
                "advpc-plus do"
            )
        return self

    def adaptive(self) -> "Attack | None":
        """The form to run through a defence, or None if that would change nothing."""
        return self

    def control(self, clean: Tensor, points: Tensor, random: np.random.Generator) -> Tensor:
        """As large a change of one cloud as the attack made, but a random one."""
        return matched_noise(clean, points, random)

    @property
    def control_draws(self) -> int:
        """How many tries ``control`` gets at fooling the victim."""
        return 1

    @property
    def needs_budget(self) -> bool:
        return bool(self.budget_kinds)

    def budgets_among(self, budgets: Sequence[Budget | None]) -> list[Budget | None]:
        """Those that it can work within; or no budget, if there are none and it needs none."""
        own: list[Budget | None] = [b for b in budgets if isinstance(b, self.budget_kinds)]
        return own if own or self.needs_budget else [None]

    def check(self, budgets: Sequence[Budget | None]) -> None:
        """Raise now whatever would stop the attack later."""
        for budget in budgets:
            if isinstance(budget, self.budget_kinds) or (budget is None and not self.needs_budget):
                continue
            if not self.budget_kinds:
                raise InputError(f"{self.label} fits no budget, so it cannot take {budget}")
            example = "Linf(0.18)" if Ball in self.budget_kinds else "Points(100)"
            raise InputError(f"{self.label} needs a budget such as {example}, not {budget!r}")
        self.helpers()

    def settings(self) -> dict[str, Any]:
        """The settings that act, with objects such as modules given by name."""
        return {name: _printable(value) for name, value in self.acting().items()}

    @property
    def label(self) -> str:
        """The name, with the settings that differ from the defaults: ``advpc,gamma=0.5``."""
        fields = type(self).model_fields
        changed = [
            f"{name}={value}"
            for name, value in self.settings().items()
            if getattr(self, name) != fields[name].default
        ]
        return ",".join([vars(type(self)).get("name") or type(self).__name__, *changed])


def _in_frame(budget: Budget | None, cloud: Dataset) -> Budget | None:
    return budget and type(budget)(budget.limits(cloud.metres).item())


def _printable(value: Any) -> Any:
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, tuple):
        return "+".join(str(_printable(item)) for item in value)
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)


def as_float32(points: Clouds) -> Clouds:
    """A float32 copy, cut off from the caller's tensors and graph."""
    if isinstance(points, Tensor):
        return points.detach().to(torch.float32, copy=True).contiguous()
    return [cloud.detach().to(torch.float32, copy=True).contiguous() for cloud in points]


def checked_targets(target: Any, count: int, classes: int) -> Tensor | None:
    if target is None:
        return None
    if isinstance(target, Tensor):
        target = target.numpy(force=True)
    targets = [target] * count if np.ndim(target) == 0 else target
    return checked_labels(targets, count, classes, "target")


def _checked_criterion(labels: Any, target: Any, count: int, classes: int) -> Criterion:
    if not isinstance(labels, Criterion):
        labels = checked_labels(labels, count, classes)
        return criterion_for(labels, checked_targets(target, count, classes))
    if target is not None:
        raise InputError("a criterion holds its own goal, so it takes no target")
    checked_labels(labels.labels, count, classes)
    return labels.to(torch.device("cpu"))


def _point_criterion(labels: Any, target: Any, data: Dataset, classifier: Classifier) -> Criterion:
    if target is not None:
        raise InputError("to aim at a class of points, give the criterion Hide in place of labels")
    if isinstance(labels, Criterion):
        if not labels.is_graded:
            raise InputError("a segmenter needs a criterion on points, such as LowerIoU or Hide")
        return labels.to(torch.device("cpu"))
    checked = checked_point_labels(labels, data.points, classifier.class_count(data))
    return criterion_of(replace(in_numbering_of(classifier, data), point_labels=checked))
