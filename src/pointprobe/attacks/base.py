"""What every attack is: settings, and a way to propose clouds to the judge."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import geometry
from ..data.dataset import check_clouds, checked_labels
from ..errors import InputError, check_whole
from ..geometry import Clouds
from ..models.adapter import Model
from ..randomness import seeded
from ..models.victim import Victim, borrowed
from ..settings import Settings
from .budgets import Ball, Budget
from .controls import matched_noise
from .judge import Result, judge
from .losses import cross_entropy_loss, gradient_of, shortfall

# Points in a batch. Networks that hold every edge in memory are fastest on two clouds.
_TUNED_POINTS, _CPU_POINTS, _GPU_POINTS = 8192, 2048, 32768
# Keeps the control's draws apart from those of any attack.
_CONTROL = 2**31


@dataclass(frozen=True, eq=False)
class Task:
    """Clouds of one size to attack, on the model's device."""

    points: Tensor  # [B, N, 3]
    labels: Tensor  # [B]
    targets: Tensor | None  # [B]
    indices: Tensor  # [B]: each cloud's position among the victim's
    victim: Victim
    seed: int
    # Told how many (cloud, budget) pairs have just been finished.
    advance: Callable[[int], None]
    start: Tensor | None = None  # [B, N, 3]: offsets for the loop to go on from.

    def part(self, rows: Tensor) -> "Task":
        """Some of the clouds, as a task that reports no progress."""
        labels, targets = self.goal(rows)
        points, indices = self.points[rows], self.indices[rows]
        return Task(points, labels, targets, indices, self.victim, self.seed, lambda _: None)

    def logits(self, points: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """The model's logits [R, K] for ``points`` [R, M, 3], versions of the given rows."""
        return self.victim.logits(points, self.indices[rows])

    def room(self, *, tuned: bool = True) -> int:
        """How many clouds a worker should take through the model at once."""
        foreign = _CPU_POINTS if self.points.is_cpu else _GPU_POINTS
        points = _TUNED_POINTS if tuned and self.victim.is_tuned else foreign
        size = len(self.victim.clean[int(self.indices[0])])
        return max((points // size) >> self.victim.halvings, 1)

    def goal(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.labels[rows], None if self.targets is None else self.targets[rows]

    @torch.no_grad()
    def shortfall(self, points: Tensor, rows: Tensor | None = None) -> Tensor:
        """How far, in logits, each of ``points`` is from success; negative once it succeeds."""
        parts = self._batches(points, rows)
        return torch.cat([shortfall(self.logits(x, own), *self.goal(own)) for x, own in parts])

    @torch.enable_grad()
    def gradient(self, points: Tensor, rows: Tensor | None = None) -> Tensor:
        """Of the cross-entropy loss that an attack lowers."""
        gradients = []
        for x, own in self._batches(points, rows):
            x = x.detach().requires_grad_()
            loss = cross_entropy_loss(self.logits(x, own), *self.goal(own), 0)
            gradients.append(gradient_of(loss, x))
            self.check_gradient(gradients[-1], own, torch.ones_like(own).bool())
        return torch.cat(gradients)

    def check_gradient(self, gradient: Tensor, rows: Tensor, needed: Tensor) -> None:
        """An attack that cannot start would pass for a robust cloud."""
        stuck = needed & ~gradient.flatten(1).any(dim=1)
        if stuck.any():
            cloud = self.victim.first + int(self.indices[rows[stuck][0]])
            raise InputError(
                f"the model's gradient is zero or NaN at cloud {cloud}: look for rounding, voxels, "
                "detach() or a saturated softmax, or use si-adv-query, which needs none"
            )

    def _batches(self, points: Tensor, rows: Tensor | None) -> Iterator[tuple[Tensor, Tensor]]:
        rows = torch.arange(len(points), device=points.device) if rows is None else rows
        return zip(points.split(self.room()), rows.split(self.room()), strict=True)

    def random(self, row: int, *purpose: int) -> np.random.Generator:
        return cloud_random(self.seed, self.victim.first + int(self.indices[row]), *purpose)


def cloud_random(seed: int, index: int, *purpose: int) -> np.random.Generator:
    """Draws that depend on the seed and the cloud's own index, not on its batch or worker."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(index, *purpose)))


class Proposal(NamedTuple):
    points: Clouds
    steps: Tensor


class Attack(Settings):
    """Holds hyper-parameters only. A subclass declares them as fields and writes ``propose``."""

    name: ClassVar[str] = ""
    # The budgets that it works within. With none, it gets rows of its own.
    budget_kinds: ClassVar[tuple[type[Budget], ...]] = (Ball,)
    # Whether the points of a result of the same size correspond to the clean ones by index.
    keeps_order: ClassVar[bool] = True

    def __call__(
        self,
        model: Model,
        points: Clouds,
        labels: Any,
        *,
        budget: Budget | None = None,
        target: Any = None,
        seed: int = 0,
    ) -> Result:
        """Attack ``points`` ([B, N, 3], or a list of [N, 3]) whose true classes are ``labels``.

        ``target`` is one class, or one a cloud, and makes the attack targeted.
        """
        return self.sweep(model, points, labels, budgets=[budget], target=target, seed=seed)[0]

    def sweep(
        self,
        model: Model,
        points: Clouds,
        labels: Any,
        *,
        budgets: Sequence[Budget | None],
        target: Any = None,
        seed: int = 0,
    ) -> list[Result]:
        """The results of one call a budget, for less work where the attack can share it."""
        self.check(budgets)
        check_whole("seed", seed, 0)
        check_clouds(points)
        with torch.inference_mode(False), borrowed(model, as_float32(points)) as victim:
            classes = victim.classes()
            labels = checked_labels(labels, len(points), classes)
            return self.run(
                victim, labels, checked_targets(target, len(points), classes), budgets, seed
            )

    def run(
        self,
        victim: Victim,
        labels: Tensor,
        targets: Tensor | None,
        budgets: Sequence[Budget | None],
        seed: int,
        advance: Callable[[int], None] = lambda _: None,
    ) -> list[Result]:
        """Attack the victim's clean clouds, with inputs that have been checked."""
        proposed: list[dict[int, Tensor]] = [{} for _ in budgets]
        steps = torch.zeros(len(budgets), len(labels), dtype=torch.int64)
        for group in geometry.indices_by_size(victim.clean):
            task = Task(
                torch.stack([victim.clean[index] for index in group]).to(victim.device),
                labels[group].to(victim.device),
                None if targets is None else targets[group].to(victim.device),
                torch.tensor(group, device=victim.device),
                victim,
                seed,
                advance,
            )
            for position, proposal in enumerate(self._within_memory(task, budgets)):
                if len(proposal.points) != len(group):
                    raise InputError(f"{self.label} must return one cloud for each it is given")
                proposed[position].update(zip(group, proposal.points, strict=True))
                steps[position, group] = proposal.steps.cpu()
        results = []
        for clouds, budget, spent in zip(proposed, budgets, steps, strict=True):
            points = [clouds.pop(index) for index in range(len(labels))]
            results.append(judge(victim, points, labels, targets, budget, spent, self.keeps_order))
        return results

    def _within_memory(self, task: Task, budgets: Sequence[Budget | None]) -> list[Proposal]:
        """If the device's memory runs out, start again with half the batch."""
        while True:
            try:
                with seeded(task.seed), torch.enable_grad():
                    return self.propose_all(task, budgets)
            except torch.OutOfMemoryError:
                if task.room() == 1:
                    raise
                task.victim.halvings += 1

    def propose(self, task: Task, budget: Any) -> Clouds:
        """One adversarial cloud for each of ``task.points``. The judge enforces the budget."""
        raise NotImplementedError

    def propose_all(self, task: Task, budgets: Sequence[Any]) -> list[Proposal]:
        proposals = []
        for budget in budgets:
            own = replace(task, points=task.points.clone())
            proposals.append(Proposal(self.propose(own, budget), torch.zeros_like(task.labels)))
            task.advance(len(task.points))
        return proposals

    def typical_passes(self) -> float:
        """Gradient passes of the model that a cloud takes, for estimates of time."""
        return 1

    def adaptive(self) -> "Attack | None":
        """The form to run through a defence, or None if that would change nothing."""
        return self

    def control(self, clean: Tensor, points: Tensor, random: np.random.Generator) -> Tensor:
        """As large a change of one cloud as the attack made, but a random one."""
        return matched_noise(clean, points, random)

    def controls(self, clean: Clouds, points: Clouds, seed: int, first: int = 0) -> list[Tensor]:
        return [
            self.control(before, after, cloud_random(seed, index, _CONTROL))
            for index, (before, after) in enumerate(zip(clean, points, strict=True), first)
        ]

    @property
    def needs_budget(self) -> bool:
        return bool(self.budget_kinds)

    def budgets_among(self, budgets: Sequence[Budget | None]) -> list[Budget | None]:
        """Those that it can work within; or no budget, if there are none and it needs none."""
        own = [budget for budget in budgets if isinstance(budget, self.budget_kinds)]
        return [*own] or [None] * (not self.needs_budget)

    def check(self, budgets: Sequence[Budget | None]) -> None:
        """Raise now whatever would stop the attack later."""
        for budget in budgets:
            if not isinstance(budget, self.budget_kinds) and (
                budget is not None or self.needs_budget
            ):
                if not self.budget_kinds:
                    raise InputError(f"{self.label} fits no budget, so it cannot take {budget}")
                example = "Linf(0.18)" if Ball in self.budget_kinds else "Points(100)"
                raise InputError(f"{self.label} needs a budget such as {example}, not {budget!r}")

    def settings(self) -> dict[str, Any]:
        """Every setting, with objects such as modules given by the name of their type."""
        return {name: _printable(value) for name, value in self}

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


def _printable(value: Any) -> Any:
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, tuple):
        return "+".join(str(_printable(item)) for item in value)
    return type(value).__name__ if callable(value) else str(value)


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
    return checked_labels(
        [target] * count if np.ndim(target) == 0 else target, count, classes, "target"
    )
