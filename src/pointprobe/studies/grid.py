"""What a study asks for: adversarial sets, and who classifies each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from ..attacks import Attack, Budget

# In place of a defence: the victim after adversarial training in the AdvPC paper's form.
ADVERSARIAL_TRAINING = "adv-training"


class SetKey(NamedTuple):
    attack: str
    budget: str  # Or "none".
    through: str  # The defence that the attacker knew, or "none".
    victim: str
    seed: int


class Judge(NamedTuple):
    model: str
    defense: str = "none"


Cells = dict[SetKey, list[Judge]]


@dataclass(frozen=True)
class Grid:
    """Every attack, at every seed and every budget that it can take, on each of ``victims``."""

    victims: Sequence[str]
    attacks: Sequence[Attack]
    budgets: Sequence[Budget | None]
    transfer: Sequence[str]
    defenses: Sequence[str]
    seeds: Sequence[int]
    adaptive: bool = True
    # Whether the defences also stand before the models of transfer.
    defend_transfer: bool = True

    def add_to(self, cells: Cells) -> None:
        forms = [form for attack in self.attacks if (form := attack.adaptive())]
        for seed, victim in product(self.seeds, self.victims):
            models = list(dict.fromkeys([victim, *self.transfer]))
            judges = [Judge(model) for model in models] + [
                Judge(model, defense)
                for defense in self.defenses
                for model in models
                if model == victim or (self.defend_transfer and defense != ADVERSARIAL_TRAINING)
            ]
            rows = [(attack, "none", judges) for attack in self.attacks]
            if self.adaptive:
                rows += [(form, d, [Judge(victim, d)]) for d in self.defenses for form in forms]
            for attack, through, own in rows:
                for budget in attack.budgets_among(self.budgets):
                    key = SetKey(attack.label, str(budget or "none"), through, victim, seed)
                    cells[key] = list(dict.fromkeys([*cells.get(key, []), *own]))


def cells_of(grids: Sequence[Grid]) -> Cells:
    cells: Cells = {}
    for grid in grids:
        grid.add_to(cells)
    return cells


def families(cells: Mapping[SetKey, object]) -> list[list[SetKey]]:
    """The sets that differ only in budget, and so can share passes."""
    found: dict[SetKey, list[SetKey]] = {}
    for key in cells:
        found.setdefault(key._replace(budget=""), []).append(key)
    return list(found.values())
