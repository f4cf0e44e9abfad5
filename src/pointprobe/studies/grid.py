"""What a study asks for: adversarial sets, and who classifies each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from ..attacks import Attack, Budget
from ..pipeline.corrupting import corruption_entry
from ..pipeline.manifest import NONE, Evaluator, SetEntry
from ..pipeline.parts import ADVERSARIAL_TRAINING


@dataclass(frozen=True)
class Grid:
    """Every attack, at every seed and every budget that it can take, on each of ``victims``."""

    victims: Sequence[str]
    # By label.
    attacks: Mapping[str, Attack]
    budgets: Sequence[Budget | None]
    transfer: Sequence[str]
    defenses: Sequence[str]
    seeds: Sequence[int]
    adaptive: bool = True
    # Whether the defences also stand before the models of transfer.
    defend_transfer: bool = True
    # Each with a severity.
    corruptions: Sequence[tuple[str, int]] = ()

    def sets(self) -> Iterator[SetEntry]:
        for seed, victim in product(self.seeds, self.victims):
            common = SetEntry(
                attack="", victim=victim, seed=seed, evaluators=self._evaluators(victim)
            )
            for name, severity in self.corruptions:
                yield corruption_entry(name, severity, seed, common.evaluators)
            for label, attack in self.attacks.items():
                yield from self._for_budgets(common, attack, attack=label)
            for defense, (label, attack) in product(self.defenses, self.attacks.items()):
                if not (self.adaptive and (form := attack.adaptive())):
                    continue
                named = {"attack": label.replace(attack.label, form.label), "form_of": label}
                if named["attack"] != label:  # So that its two rows differ in one thing alone.
                    yield from self._for_budgets(common, form, **named)
                known = (Evaluator(victim, defense),)
                yield from self._for_budgets(
                    common, form, **named, through=defense, evaluators=known
                )

    def _evaluators(self, victim: str) -> tuple[Evaluator, ...]:
        models = list(dict.fromkeys([victim, *self.transfer]))
        defended = [
            Evaluator(model, defense)
            for defense, model in product(self.defenses, models)
            if model == victim or (self.defend_transfer and defense != ADVERSARIAL_TRAINING)
        ]
        return (*map(Evaluator, models), *defended)

    def _for_budgets(
        self, entry: SetEntry, method: Attack, /, **fields: object
    ) -> Iterator[SetEntry]:
        fields |= {"kept": method.settings().get("keep"), "is_suite": method.is_suite}
        for budget in method.budgets_among(self.budgets):
            yield entry.model_copy(update=fields | {"budget": str(budget or NONE)})


def merged_sets(grids: Sequence[Grid]) -> list[SetEntry]:
    """A set that is asked for twice is made once, and gets the evaluators of both."""
    found: dict[object, SetEntry] = {}
    for entry in (entry for grid in grids for entry in grid.sets()):
        first = found.get(entry.key, entry)
        evaluators = tuple(dict.fromkeys(first.evaluators + entry.evaluators))
        found[entry.key] = first.model_copy(update={"evaluators": evaluators})
    return list(found.values())


def families(sets: Sequence[SetEntry]) -> list[tuple[SetEntry, ...]]:
    """The sets that differ only in budget, and so can share passes."""
    found: dict[object, list[SetEntry]] = {}
    for entry in sets:
        found.setdefault((entry.key._replace(budget=""), entry.form_of), []).append(entry)
    return [tuple(family) for family in found.values()]
