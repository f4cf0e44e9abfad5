"""Adversarial training: the threats, and where the attacked clouds of a batch come from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from shlex import quote
from typing import Any

import torch
from torch import Tensor, nn

from ..acceleration import Equivalent
from ..architectures.network import DESIGN_POINTS
from ..attacks import L2, PGD, Adv3D, Attack, Budget, Linf, Points, Task
from ..attacks.core.budgets import Ball, check_on_points, parse_budget
from ..attacks.core.judge import enforced
from ..attacks.core.point_criteria import criterion_of
from ..attacks.registry import parse_attack
from ..corruptions.applying import corrupted_set
from ..corruptions.registry import parse_corruptions
from ..data import Dataset
from ..errors import InputError, check_whole, look_up
from ..geometry import Clouds
from ..models import Classifier, adapt
from ..models.accelerating import accelerated
from ..models.modes import frozen
from .quick_attacks import quick_attack

FORMS = dict.fromkeys(("online", "fixed"))
# ModelNet-C is left out, so that it still tests corruptions that the model has not seen.
CORRUPTIONS = ("modelnet40-c",)
_EXAMPLES = 2000
# The gradient steps of an attack in training. A segmenter goes on losing points for longer.
_STEPS, _SEGMENTER_STEPS = 3, 5
_WATCHING_STEPS = 10
# A quick attack does far less with a number of points than a patient one, so it gets more.
_MORE_POINTS = 1.5
# A cloud of a smaller spread stays clean. A model's normalisation would enlarge its damage with it,
# and one such cloud spoils the statistics of batch-norm.
_SPECK = 0.1


def default_budgets(points: int) -> tuple[Budget, ...]:
    """L∞ 0.05, L2 1.8 and 100 points, or what is as much for each of so many ``points``."""
    share = points / DESIGN_POINTS
    return Linf(0.05), L2(float(f"{1.8 * share**0.5:.2g}")), Points(max(round(100 * share), 2))


@dataclass(frozen=True)
class Hardening:
    """``online`` attacks half of every batch afresh, within each budget in turn, and corrupts a
    quarter. ``fixed``, the AdvPC paper's form, attacks ``examples`` clouds once, on the starting
    weights, and adds them to the training set.

    ``attack`` serves the budgets that it takes, and a quick attack the others.
    """

    form: str
    attack: Attack | None
    budgets: tuple[Budget, ...]
    corruptions: tuple[str, ...] = ()
    examples: int = _EXAMPLES
    # Whether it searches on a faster equivalent and keeps the best epoch, as 0.4.0 did not.
    is_watched: bool = False
    equivalent: Equivalent | None = None

    def options(self) -> str:
        """As the command line says it."""
        text = f" --adversarial {self.form}"
        text += f" --attack {self.attack.label}" if self.attack else ""
        text += "".join(f" --budget {budget}" for budget in self.budgets)
        text += "".join(f" --corruption {quote(name)}" for name in self.corruptions)
        return f"{text} --examples {self.examples}" if self.form == "fixed" else text

    def ready_for(self, model: nn.Module, data: Dataset) -> "Hardening":
        """With the model's faster equivalent, if it has one."""
        if not (self.is_watched and self.budgets):
            return self
        return replace(self, equivalent=accelerated(adapt(model), data, 2 * _STEPS).equivalent)

    @contextmanager
    def victim(self, model: nn.Module) -> Iterator[Classifier]:
        """The model as attacks see it, while its weights stay as they are now."""
        classifier = adapt(model)
        with frozen(classifier.model):
            yield classifier.changed(equivalent=self.equivalent and self.equivalent.renewed())

    def attacked(
        self, victim: Classifier, data: Dataset, budget: Budget, seed: int, steps: int = 0
    ) -> Clouds:
        task = Task.of(
            victim, data, criterion_of(replace(data, targets=None)), range(len(data)), seed
        )
        attack = self.attack
        if attack is None or not isinstance(budget, attack.budget_kinds):
            usual = _SEGMENTER_STEPS if victim.segments else _STEPS
            attack = quick_attack(budget, steps or usual, task)
        return enforced(data, attack.propose(task, budget), budget)

    def watched(self, victim: Classifier, data: Dataset, budget: Budget) -> list[Clouds]:
        """Validation clouds, under a longer form of each quick attack."""
        seeds = range(2 if isinstance(budget, Ball) and not victim.segments else 1)
        return [self.attacked(victim, data, budget, seed, _WATCHING_STEPS) for seed in seeds]

    def fixed_examples(self, model: nn.Module, data: Dataset, seed: int) -> dict[str, Any]:
        """The attacked clouds, and the ``positions`` of those that they derive from."""
        order = torch.randperm(len(data), generator=torch.Generator().manual_seed(seed))
        positions = order[: self.examples]
        with self.victim(model) as victim:
            _as_in_training(model)
            points = self.attacked(victim, data.select(positions.numpy()), self.budgets[0], seed)
        return {"positions": positions, "points": points}

    def mixed(self, model: nn.Module, batch: Dataset) -> Tensor:
        """The clouds of ``batch`` [B, N, 3 + F], some attacked and some corrupted.

        Any point labels follow as a last channel.
        """
        origin, size = adapt(model).origin(batch), len(batch.points[0])
        clean = _with_labels(origin.with_features(origin.clean), batch)
        if self.form != "online" or len(batch) < 2:
            return clean
        clouds, half, seed = list(clean), len(batch) // 2, int(torch.randint(2**31, ()))
        with self.victim(model) as victim:
            _as_in_training(model)
            for turn, budget in enumerate(self.budgets, seed):
                if not (rows := list(range(turn % len(self.budgets), half, len(self.budgets)))):
                    continue
                is_ball = isinstance(budget, Ball)
                allowed = budget if is_ball else Points(round(_MORE_POINTS * budget.epsilon))
                found = self.attacked(victim, batch.select(rows), allowed, seed)
                for row, cloud in zip(rows, found, strict=True):
                    moved = origin[[row]].with_features(cloud[None], is_ball)
                    clouds[row] = _with_labels(moved, batch, slice(row, row + 1))[0]
        damaged = range(half, half + max(half // 2, 1)) if self.budgets else range(half)
        for row in damaged if self.corruptions else ():
            clouds[row] = self.corrupted(victim, batch.select([row]))
        is_speck = origin.clean.std(dim=1).norm(dim=1)[:, None, None] < _SPECK
        return torch.where(is_speck, clean, torch.stack([resized(cloud, size) for cloud in clouds]))

    def corrupted(self, classifier: Classifier, cloud: Dataset) -> Tensor:
        """One cloud [M, 3 + F], under a corruption and a severity that are drawn at random."""
        choices = parse_corruptions(self.corruptions)
        name, severity = choices[int(torch.randint(len(choices), ()))]
        damaged = corrupted_set(cloud, name, severity, int(torch.randint(2**31, ())))
        own = classifier.origin(replace(damaged, clean=None, clean_features=None))
        return _with_labels(own.with_features(own.clean), damaged)[0]


def _with_labels(clouds: Tensor, data: Dataset, rows: slice = slice(None)) -> Tensor:
    labels: Any = data.point_labels
    return clouds if labels is None else torch.cat([clouds, labels[rows, :, None].to(clouds)], 2)


def _as_in_training(model: nn.Module) -> None:
    if hasattr(model, "scaled"):  # Its neighbourhoods shrink with sparse clouds.
        model.training = True


def resized(cloud: Tensor, size: int) -> Tensor:
    """With points dropped or repeated at random, since a batch holds clouds of one size."""
    if len(cloud) == size:
        return cloud
    return cloud[torch.randperm(len(cloud))[torch.arange(size) % len(cloud)].to(cloud.device)]


def hardening(
    form: str | None,
    attack: Attack | str | None,
    budget: Budget | str | Sequence[Budget | str] | None,
    examples: int | None,
    corruptions: Sequence[str] = (),
    *,
    points: int = DESIGN_POINTS,
    usual_corruptions: Sequence[str] = CORRUPTIONS,
    as_released: bool = False,
) -> Hardening | None:
    """From the arguments of ``train``, checked, for clouds of so many ``points``.

    ``as_released`` gives the defaults of 0.4.0, for a run that it began.
    """
    given = [budget] if isinstance(budget, Budget | str) else list(budget or ())
    corruptions = [corruptions] if isinstance(corruptions, str) else corruptions
    if form is None:
        if attack is not None or examples is not None or given or corruptions:
            raise InputError(
                "an attack, a budget, a corruption or examples need --adversarial online or fixed"
            )
        return None
    look_up("form of adversarial training", form, FORMS)
    attack = parse_attack(attack) if isinstance(attack, str) else attack
    budgets = tuple(dict.fromkeys(parse_budget(b) if isinstance(b, str) else b for b in given))
    parse_corruptions(corruptions)
    if form == "fixed":
        return _fixed(attack or Adv3D(), budgets or (Linf(0.18),), corruptions, examples)
    if examples is not None:
        raise InputError("only --adversarial fixed takes a number of examples")
    if as_released:
        attack, budgets = attack or PGD(steps=3, learning_rate=2), budgets or (Linf(0.04),)
    if not (budgets or corruptions):
        budgets, corruptions = default_budgets(points), usual_corruptions
    if attack and not budgets:
        raise InputError(f"{attack.label} needs a --budget beside the corruptions")
    if attack:
        attack.check([b for b in budgets if isinstance(b, attack.budget_kinds)] or budgets)
    return Hardening(form, attack, budgets, tuple(corruptions), is_watched=not as_released)


def for_segmenter(adversary: Hardening | None, *, is_chosen: bool) -> Hardening | None:
    """With only the budgets that move points. Any other is refused, if the user chose it."""
    if adversary is None:
        return None
    budgets = tuple(own for own in adversary.budgets if is_chosen or isinstance(own, Ball))
    check_on_points(budgets)
    return replace(
        adversary, attack=adversary.attack and adversary.attack.on_points(), budgets=budgets
    )


def _fixed(
    attack: Attack, budgets: tuple[Budget, ...], corruptions: Sequence[str], examples: int | None
) -> Hardening:
    if len(budgets) > 1 or corruptions:
        raise InputError("--adversarial fixed takes one budget and no corruption; online takes any")
    attack.check(budgets)
    if not isinstance(budgets[0], Ball):
        raise InputError(f"--adversarial fixed needs a budget that moves points, not {budgets[0]}")
    examples = _EXAMPLES if examples is None else examples
    check_whole("examples", examples, 1)
    return Hardening("fixed", attack, budgets, examples=examples)


def with_examples(data: Dataset, positions: Sequence[int], points: Tensor) -> Dataset:
    assert isinstance(data.points, Tensor)
    mixed = data.select([*range(len(data)), *positions])
    return replace(mixed, points=torch.cat([data.points, points]))
