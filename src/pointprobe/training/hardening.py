"""Adversarial training: where the attacked clouds of a batch come from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from ..attacks import PGD, Adv3D, Attack, Budget, Linf, Task
from ..attacks.core.budgets import Ball, parse_budget
from ..attacks.core.judge import enforced
from ..attacks.registry import parse_attack
from ..data import Dataset
from ..data.frames import Frame
from ..errors import InputError, check_whole, look_up
from ..architectures.network import Network
from ..models.victim import borrowed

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
        return text + f" --examples {self.examples}" * (self.form == "fixed")

    def fixed_examples(self, model: nn.Module, data: Dataset, seed: int) -> dict[str, Tensor]:
        """The attacked clouds, and the ``positions`` of those that they derive from."""
        order = torch.randperm(len(data), generator=torch.Generator().manual_seed(seed))
        positions = order[: self.examples]
        chosen = data.select(positions.numpy())
        assert isinstance(chosen.points, Tensor) and chosen.labels is not None
        points = self._attacked(model, chosen.points, chosen.labels, chosen.frame, seed)
        return {"positions": positions, "points": points}

    def mixed(self, model: nn.Module, points: Tensor, batch: Dataset) -> Tensor:
        """``points``, which are the batch's after augmentation, with the online form's attacks."""
        if self.form != "online":
            return points
        assert batch.labels is not None
        half, seed = len(points) // 2, int(torch.randint(2**31, ()))
        attacked = self._attacked(model, points[:half], batch.labels[:half], batch.frame, seed)
        return torch.cat([attacked, points[half:]])

    def _attacked(
        self, model: nn.Module, points: Tensor, labels: Tensor, frame: Frame | None, seed: int
    ) -> Tensor:
        with borrowed(model, points, frame and frame[np.arange(len(points))]) as victim:
            if isinstance(model, Network):
                model.training = True  # On it alone: neighbourhoods shrink with sparse clouds.
            given = (x.to(victim.device) for x in (points, labels, torch.arange(len(points))))
            moved, labels, rows = given
            task = Task(moved, labels, None, rows, victim, seed, lambda _: None)
            attacked = enforced(points, self.attack.propose(task, self.budget), self.budget)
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
