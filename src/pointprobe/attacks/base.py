"""What every attack is: settings, and a way to propose clouds to the judge."""

from collections.abc import Callable, Sequence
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
from ..models.borrowing import seeded
from ..models.victim import Victim, borrowed
from ..settings import Settings
from .budgets import Budget
from .judge import Result, judge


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

    def logits(self, points: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """The model's logits [R, K] for ``points`` [R, M, 3], versions of the given rows."""
        return self.victim.logits(points, self.indices[rows])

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
            with seeded(seed), torch.enable_grad():
                for position, proposal in enumerate(self.propose_all(task, budgets)):
                    if len(proposal.points) != len(group):
                        raise InputError(f"{self.label} must return one cloud for each it is given")
                    proposed[position].update(zip(group, proposal.points, strict=True))
                    steps[position, group] = proposal.steps.cpu()
        return [
            judge(
                victim, [clouds.pop(i) for i in range(len(labels))], labels, targets, budget, spent
            )
            for clouds, budget, spent in zip(proposed, budgets, steps, strict=True)
        ]

    def propose(self, task: Task, budget: Budget) -> Clouds:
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

    @property
    def needs_budget(self) -> bool:
        return True

    def check(self, budgets: Sequence[Budget | None]) -> None:
        """Raise now whatever would stop the attack later."""
        for budget in budgets:
            if not isinstance(budget, Budget) and (budget is not None or self.needs_budget):
                raise InputError(f"{self.label} needs a budget such as Linf(0.18), not {budget!r}")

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
