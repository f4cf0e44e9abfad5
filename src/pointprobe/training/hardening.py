"""Adversarial training: where the attacked clouds of a batch come from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..attacks import PGD, Adv3D, Attack, Budget, Linf, Task, Untargeted
from ..attacks.core.budgets import Ball, parse_budget
from ..attacks.core.judge import enforced
from ..attacks.registry import parse_attack
from ..data import Dataset
from ..errors import InputError, check_whole, look_up
from ..models import adapt
from ..models.modes import frozen

# The default attack and budget of each form.
FORMS: dict[str, tuple[Attack, Budget]] = {
    "online": (PGD(steps=3, learning_rate=2), Linf(0.04)),
    "fixed": (Adv3D(), Linf(0.18)),
}
_EXAMPLES = 2000


@dataclass(frozen=True)
class Hardening:
    """``online`` attacks half of every batch afresh. ``fixed``, the AdvPC paper's form, attacks
    ``examples`` clouds once, on the starting weights, and adds them to the training set.
    """

    form: str
    attack: Attack
    budget: Budget
    examples: int

    def options(self) -> str:
        """As the command line says it."""
        text = f" --adversarial {self.form} --attack {self.attack.label} --budget {self.budget}"
        return f"{text} --examples {self.examples}" if self.form == "fixed" else text

    def fixed_examples(self, model: nn.Module, data: Dataset, seed: int) -> dict[str, Tensor]:
        """The attacked clouds, and the ``positions`` of those that they derive from."""
        order = torch.randperm(len(data), generator=torch.Generator().manual_seed(seed))
        positions = order[: self.examples]
        points = self._attacked(model, data.select(positions.numpy()), seed)
        return {"positions": positions, "points": points}

    def mixed(self, model: nn.Module, batch: Dataset) -> Tensor:
        """The clouds of ``batch``, of which the online form attacks half."""
        points: Any = batch.points
        if self.form != "online" or len(batch) < 2:
            return points
        half, seed = len(batch) // 2, int(torch.randint(2**31, ()))
        return torch.cat([self._attacked(model, batch.select(slice(half)), seed), points[half:]])

    def _attacked(self, model: nn.Module, data: Dataset, seed: int) -> Tensor:
        assert data.labels is not None
        classifier = adapt(model)
        with frozen(classifier.model):
            if hasattr(model, "scaled"):  # Its neighbourhoods shrink with sparse clouds.
                model.training = True
            task = Task.of(classifier, data, Untargeted(data.labels), range(len(data)), seed)
            attacked = enforced(data, self.attack.propose(task, self.budget), self.budget)
        assert isinstance(attacked, Tensor)
        return attacked


def hardening(
    form: str | None, attack: Attack | str | None, budget: Budget | str | None, examples: int | None
) -> Hardening | None:
    """From the arguments of ``train``, checked."""
    if form is None:
        if not (attack is budget is examples is None):
            raise InputError("an attack, a budget or examples need --adversarial online or fixed")
        return None
    default_attack, default_budget = look_up("form of adversarial training", form, FORMS)
    if examples is not None and form != "fixed":
        raise InputError("only --adversarial fixed takes a number of examples")
    attack = parse_attack(attack) if isinstance(attack, str) else attack or default_attack
    budget = parse_budget(budget) if isinstance(budget, str) else budget or default_budget
    examples = _EXAMPLES if examples is None else examples
    attack.check([budget])
    if not isinstance(budget, Ball):
        raise InputError(f"adversarial training needs a budget that moves points, not {budget}")
    check_whole("examples", examples, 1)
    return Hardening(form, attack, budget, examples)


def with_examples(data: Dataset, positions: Sequence[int], points: Tensor) -> Dataset:
    assert isinstance(data.points, Tensor)
    mixed = data.select([*range(len(data)), *positions])
    return replace(mixed, points=torch.cat([data.points, points]))
