"""The models, attacks and defences of a study, which any process can load from their sources."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from ..attacks import AdvPC, Attack
from ..attacks.registry import parse_attack
from ..data import Dataset
from ..defenses import Defense, load_defense
from ..defenses.registry import DefenseLike
from ..errors import InputError
from ..models import adapt, load_model
from ..models.adapter import Adapter, Model
from ..models.checkpoints import load_state, read_state
from ..models.devices import move
from ..architectures.network import DESIGN_POINTS
from .grid import ADVERSARIAL_TRAINING, Judge
from .subjects import Subject, distinct, subject

# In place of a defence: AdvPC's own auto-encoder.
REBUILT = "(rebuilt)"


@dataclass(eq=False)
class ModelSource:
    """A model, or a name or file with the keywords of ``load_model``. Loaded once a process."""

    source: Model | str | PathLike[str]
    settings: dict[str, Any] = field(default_factory=dict)
    _loaded: Adapter | None = None

    @property
    def is_reference(self) -> bool:
        return isinstance(self.source, str | PathLike)

    def load(self, points: int | None = None) -> Adapter:
        """``points`` is the size of the clouds with which an unknown interface is probed."""
        if self._loaded is None:
            self.settings = {"probe_points": points or DESIGN_POINTS} | self.settings
            source: Any = self.source
            self._loaded = (
                adapt(load_model(source, **self.settings))
                if self.is_reference
                else adapt(source, **self.settings)
            )
        return self._loaded

    def name(self) -> str:
        if isinstance(self.source, str | PathLike):
            return Path(self.source).name
        inner = self.source.model if isinstance(self.source, Adapter) else self.source
        architecture = getattr(getattr(inner, "card", None), "architecture", None)
        return architecture or str(getattr(inner, "__name__", type(inner).__name__))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None}


ModelLike = ModelSource | Model | str | PathLike[str]


def as_source(model: ModelLike) -> ModelSource:
    return model if isinstance(model, ModelSource) else ModelSource(model)


def listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


def named_models(first: list[tuple[str, ModelSource]], others: Any) -> dict[str, ModelSource]:
    if isinstance(others, Mapping):
        models = first + [(name, as_source(model)) for name, model in others.items()]
    else:
        models = first + [(source.name(), source) for source in map(as_source, listed(others))]
    names = distinct([name for name, _ in models])
    return {name: source for name, (_, source) in zip(names, models, strict=True)}


def named_defenses(sources: Any) -> dict[str, DefenseLike]:
    sources = listed(sources)
    names = [s if isinstance(s, str) else getattr(s, "__name__", type(s).__name__) for s in sources]
    if ADVERSARIAL_TRAINING in names:
        raise InputError(f"{ADVERSARIAL_TRAINING} needs a study file, to name its training data")
    return dict(zip(distinct(["none", *names])[1:], sources, strict=True))


@dataclass(eq=False)
class Bench:
    """Only the fields travel to a worker. Relative paths in them start at ``folder``."""

    models: Mapping[str, ModelSource]
    attack_sources: Sequence[Attack | str]
    defense_sources: Mapping[str, DefenseLike]
    folder: Path
    device: str = "auto"
    # Each victim's weights after adversarial training.
    hardened: dict[str, Path] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @cached_property
    def attacks(self) -> dict[str, Attack]:
        """By label, with their adaptive forms."""
        given = [parse_attack(a) if isinstance(a, str) else a for a in self.attack_sources]
        forms = [form for attack in given if (form := attack.adaptive())]
        return {attack.label: attack for attack in forms + given}

    @cached_property
    def defenses(self) -> dict[str, Defense]:
        defenses = {name: load_defense(source) for name, source in self.defense_sources.items()}
        if self.advpc:
            own = self.advpc.autoencoder
            defenses[REBUILT] = (
                load_defense(own) if callable(own) else load_defense("autoencoder", weights=own)
            )
        return defenses

    @property
    def advpc(self) -> AdvPC | None:
        """The first attack that uses an auto-encoder."""
        return next((a for a in self.attacks.values() if isinstance(a, AdvPC) and a.gamma), None)

    @cached_property
    def _hardened_models(self) -> dict[str, Adapter]:
        return {}

    def adapter(self, name: str) -> Adapter:
        """A model that we loaded goes to the device."""
        source = self.models[name]
        return move(source.load(), self.device) if source.is_reference else source.load()

    def _hardened_adapter(self, name: str) -> Adapter:
        if name not in self._hardened_models:
            adapter, path = copy.deepcopy(self.adapter(name)), self.hardened[name]
            load_state(adapter.get_submodule("model"), read_state(path), path)
            self._hardened_models[name] = adapter
        return self._hardened_models[name]

    @contextmanager
    def judge(self, judge: Judge, data: Dataset, seed: int, first: int = 0) -> Iterator[Subject]:
        """A model behind a defence, for ``data``, which starts at cloud ``first`` of its set."""
        is_hardened = judge.defense == ADVERSARIAL_TRAINING
        adapter = (self._hardened_adapter if is_hardened else self.adapter)(judge.model)
        with subject(judge.model, adapter, data) as bare:
            bare.victim.first = first
            if judge.defense == "none" or is_hardened:
                yield bare
            else:
                yield bare.behind(judge.defense, self.defenses[judge.defense], seed)
