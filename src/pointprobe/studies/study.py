"""A study file."""

import tomllib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt

from ..attacks import Attack, Linf, Points, Standard
from ..attacks.core.budgets import parse_budget
from ..attacks.registry import parse_attack
from ..corruptions.registry import parse_corruptions
from ..data import Dataset, load_data
from ..errors import InputError, look_up
from ..files import reading
from ..models.interface import Interface
from ..pipeline.experiment import Experiment
from ..pipeline.parts import ADVERSARIAL_TRAINING, ModelSpec, Parts, as_spec, distinct
from ..settings import Settings
from .attacking import attack_experiment
from .grid import Grid
from .retraining import Retraining

DEFAULT_ATTACK = Standard()
DEFAULT_BUDGETS = [Linf(0.04), Points(100)]


class Data(Settings):
    """The arguments of ``load_data``."""

    source: str = "shapes"
    split: str = "test"
    limit: int | None = None
    points: int | None = None
    up: str | None = None
    labels: str | None = None
    classes: list[str] = Field(default=[])
    ignore: list[str | int] = Field(default=[])
    unit: str = "m"
    seed: int = 0

    def load(self, default_points: int | None, exclude: Collection[str] = ()) -> Dataset:
        settings: dict[str, Any] = {name: getattr(self, name) for name in Data.model_fields}
        return load_data(**settings, default_points=default_points, exclude=exclude)


class Training(Data):
    """What the defence "adv-training" fine-tunes each victim on."""

    source: str
    split: str = "train"
    epochs: int = Field(default=2, ge=1)
    examples: int = Field(default=2000, ge=1)


class Model(Interface):
    """The arguments of ``load_model``."""

    source: str
    weights: str | None = None
    arguments: dict[str, Any] = Field(default={})


class Block(Settings):
    """One grid. A study's own keys are its only grid, or defaults for its ``[[grid]]`` tables."""

    models: list[str] = Field(default=["pointnet"], min_length=1)
    attacks: list[str] = Field(default=[])
    budgets: list[str] = Field(default=[])
    corruptions: list[str] = Field(default=[])
    # Default: the study's other models.
    transfer: list[str] | None = None
    defenses: list[str] = Field(default=[])
    seeds: list[NonNegativeInt] = Field(default=[0], min_length=1)
    adaptive: bool = True
    defend_transfer: bool = True


class Study(Block):
    title: str = ""
    # The tables of the AdvPC paper to print the results beside.
    paper: list[str] = Field(default=[])
    data: Data = Data()
    target: str | int | None = None
    hide: str | int | None = None
    confine: bool = False
    measures: list[str] = Field(default=[])
    check: bool = True
    model: dict[str, Model] = Field(default={})
    training: Training | None = None
    grid: list[Block] = Field(default=[])

    def blocks(self) -> list[Block]:
        shared = Block(**{name: getattr(self, name) for name in Block.model_fields})
        return [shared.changed(**own.model_dump(exclude_unset=True)) for own in self.grid] or [
            shared
        ]

    def experiment(self, device: str, tell: Callable[[str], None]) -> Experiment:
        """Relative paths start at the current folder."""
        blocks = self.blocks()
        victims = list(dict.fromkeys(name for block in blocks for name in block.models))
        given = list(dict.fromkeys(victims + [n for block in blocks for n in block.transfer or []]))
        short = [name if name in self.model else as_spec(name).name() for name in given]
        names = dict(zip(given, distinct(short), strict=True))
        grids = [
            Grid(
                [names[name] for name in block.models],
                *attacks_and_budgets(block.attacks, block.budgets, block.corruptions),
                [names[name] for name in (victims if block.transfer is None else block.transfer)],
                block.defenses,
                block.seeds,
                block.adaptive,
                block.defend_transfer,
                parse_corruptions(block.corruptions),
            )
            for block in blocks
        ]
        defenses = {name: name for block in blocks for name in block.defenses}
        retrains = defenses.pop(ADVERSARIAL_TRAINING, None)
        if retrains and self.training is None:
            raise InputError(f"{ADVERSARIAL_TRAINING} needs a [training] table with a source")
        if self.training and not retrains:
            raise InputError(f"[training] has no effect without the defence {ADVERSARIAL_TRAINING}")
        attacks: dict[str, str] = {}
        for grid, block in zip(grids, blocks, strict=True):
            for label, text in zip(
                grid.attacks, block.attacks or [DEFAULT_ATTACK.label], strict=False
            ):
                if attacks.setdefault(label, text) != text and ":" in text:
                    raise InputError(f"two grids have different attacks that are called {label}")
        models = {names[name]: self._source(name) for name in given}
        loaded = [spec.load(self.data.points, device) for spec in models.values()]
        seen = frozenset().union(*(classifier.trained_on for classifier in loaded))
        data = self.data.load(loaded[0].interface.points, seen)
        retraining = None
        if retrains and self.training:
            clouds = self.training.load(len(data.points[0]))
            retraining = Retraining(clouds, self.training.epochs, self.training.examples)
        return attack_experiment(
            Parts(models, attacks, defenses, device),
            grids,
            data,
            target=self.target,
            hide=self.hide,
            confine=self.confine,
            check=self.check,
            tell=tell,
            retraining=retraining,
            measures=self.measures,
            title=self.title,
            paper=self.paper,
        )

    def _source(self, name: str) -> ModelSpec:
        if name not in self.model:
            return as_spec(name)
        settings = self.model[name].model_dump(exclude_unset=True)
        return ModelSpec(settings.pop("source"), settings)


def read_study(path: Path) -> Study:
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    with reading(path):
        return study_from(tomllib.loads(path.read_text("utf-8-sig")))


def study_from(table: dict[str, Any]) -> Study:
    """``data`` may be its source alone, and a list may be its one item."""
    for key in table:
        look_up("key", key, Study.model_fields)
    if not isinstance(table.get("model", {}), dict):
        raise InputError("the victims go in `models`; `model` is for tables such as [model.NAME]")

    def listed(own: dict[str, Any]) -> dict[str, Any]:
        lists = ("models", "attacks", "budgets", "corruptions", "transfer", "defenses", "seeds")
        return {
            k: [v] if k in (*lists, "measures") and not isinstance(v, list) else v
            for k, v in own.items()
        }

    table = listed(table)
    if isinstance(table.get("data"), str):
        table["data"] = {"source": table["data"]}
    if isinstance(table.get("grid"), list):
        table["grid"] = [listed(own) if isinstance(own, dict) else own for own in table["grid"]]
    return Study(**table)


def attacks_and_budgets(
    attacks: Any, budgets: Any, corruptions: Sequence[str] = ()
) -> tuple[dict[str, Attack], list[Any]]:
    """By label and as objects, with the defaults, after every check that needs no model or data."""
    if parse_corruptions(corruptions) and not attacks:
        if budgets:
            raise InputError(
                "a budget has no effect on corruptions; name an attack, such as standard"
            )
        return {}, []
    chosen = [parse_attack(a) if isinstance(a, str) else a for a in attacks] or [DEFAULT_ATTACK]
    if wrong := [attack for attack in chosen if not isinstance(attack, Attack)]:
        raise InputError(f"an attack is a name or an object such as AdvPC(), not {wrong[0]!r}")
    for place, attack in enumerate(chosen):
        if any(type(attack) is type(o) and dict(attack) == dict(o) for o in chosen[:place]):
            raise InputError(f"the attack {attack.label} is given twice")
    limits: list[Any] = [parse_budget(b) if isinstance(b, str) else b for b in budgets]
    limits = list(dict.fromkeys(limits))
    for attack in chosen if not limits else ():
        if (
            attack.needs_budget
            and (first := attack.budgets_among(DEFAULT_BUDGETS)[0]) not in limits
        ):
            limits.append(first)
    for attack in chosen:
        attack.check(attack.budgets_among(limits) or limits)
    for budget in limits:
        if budget is not None and not any(budget in a.budgets_among(limits) for a in chosen):
            chosen[0].check([budget])
    return dict(zip(distinct([attack.label for attack in chosen]), chosen, strict=True)), limits
