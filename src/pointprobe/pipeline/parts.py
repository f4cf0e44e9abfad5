"""The models, attacks and defences of a run, which any process can load from their sources."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..architectures.network import DESIGN_POINTS, Network
from ..attacks import Attack
from ..attacks.registry import parse_attack
from ..data import Dataset
from ..defenses import Defense, load_defense
from ..defenses.registry import DefenseLike
from ..errors import InputError
from ..models import Classifier, adapt, load_model
from ..models.devices import move
from ..models.interface import Interface, Model
from ..models.probing import as_classifier
from ..user_code import parse_arguments
from .identity import part_record
from .manifest import NONE, Evaluator, PartRecord
from .reads import watching_reads

# In place of a defence: the victim after adversarial training in the AdvPC paper's form.
ADVERSARIAL_TRAINING = "adv-training"


@dataclass(eq=False)
class ModelSpec:
    """A model, or a name or file with the keywords of ``load_model``."""

    source: Model | str | PathLike[str]
    settings: dict[str, Any] = field(default_factory=dict)
    _loaded: Classifier | None = None
    # The user's files that loading it read, by path.
    files: dict[str, str] = field(default_factory=dict)

    @property
    def is_reference(self) -> bool:
        return isinstance(self.source, str | PathLike)

    def load(self, points: int | None = None, device: str = "auto") -> Classifier:
        """``points`` is the size of the clouds with which an unknown interface is probed."""
        if self._loaded is None:
            self.settings = {"probe_points": points or DESIGN_POINTS} | self.settings
            source: Any = self.source
            if self.is_reference:
                with watching_reads() as self.files:
                    model: Model = load_model(source, device=device, **self.settings)
            else:
                model = adapt(source, **self.settings)
            self._loaded = as_classifier(model, self.settings["probe_points"])
        return self._loaded

    def name(self) -> str:
        if isinstance(self.source, str | PathLike):
            return Path(self.source).name
        inner = self.source.model if isinstance(self.source, Classifier) else self.source
        architecture = getattr(getattr(inner, "card", None), "architecture", None)
        return architecture or str(getattr(inner, "__name__", type(inner).__name__))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None, "files": {}}


ModelLike = ModelSpec | Model | str | PathLike[str]


class Records(NamedTuple):
    models: dict[str, PartRecord]
    attacks: dict[str, PartRecord]
    defenses: dict[str, PartRecord]


@dataclass(eq=False)
class Parts:
    """Only the fields travel to a worker, which loads the rest for itself."""

    models: Mapping[str, ModelSpec]
    # By label.
    attack_sources: Mapping[str, Attack | str] = field(default_factory=dict)
    defense_sources: Mapping[str, DefenseLike] = field(default_factory=dict)
    device: str = "auto"
    # Where there is a cluster: its workers' device, which this machine need not have.
    worker_device: str | None = None
    # Each victim's state dict after adversarial training.
    hardened: dict[str, dict[str, Tensor]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._classifiers: dict[Evaluator, Classifier] = {}
        self._files: dict[tuple[str, str], dict[str, str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        own = {item.name: getattr(self, item.name) for item in fields(self)}
        return Parts, tuple((own | {"device": self.worker_device or self.device}).values())

    @cached_property
    def attacks(self) -> dict[str, Attack]:
        attacks = {}
        for label, source in self.attack_sources.items():
            with watching_reads() as self._files["attack", label]:
                attacks[label] = parse_attack(source) if isinstance(source, str) else source
        return {k: own.on_points() for k, own in attacks.items()} if self.segments else attacks

    @cached_property
    def segments(self) -> bool:
        """Whether the models label points."""
        kinds = {self.classifier(Evaluator(name)).segments: name for name in self.models}
        if len(kinds) > 1:
            raise InputError(f"{kinds[True]} labels points, but {kinds[False]} labels whole clouds")
        return True in kinds

    @cached_property
    def defenses(self) -> dict[str, Defense]:
        defenses = {}
        for name, source in self.defense_sources.items():
            with watching_reads() as self._files["defense", name]:
                defenses[name] = load_defense(source)
        return defenses

    @cached_property
    def autoencoder(self) -> tuple[str, Callable[[Tensor], Tensor]] | None:
        """The first attack that has one, and the auto-encoder."""
        found = ((label, attack.reconstructor()) for label, attack in self.attacks.items())
        return next(((label, network) for label, network in found if network is not None), None)

    def load_for(self, data: Dataset, *, takes_segmenters: bool = False) -> None:
        """Load the models, probing any unknown interface with clouds of the data's size."""
        for spec in self.models.values():
            spec.load(len(data.points[0]), self.device)
        if not takes_segmenters and self.segments:
            name = next(iter(self.models))
            raise InputError(f"{name} labels points, and this needs a model that labels clouds")

    def classifier(self, evaluator: Evaluator) -> Classifier:
        if evaluator not in self._classifiers:
            self._classifiers[evaluator] = self._load(evaluator)
        return self._classifiers[evaluator]

    def _load(self, evaluator: Evaluator) -> Classifier:
        if evaluator.defense == ADVERSARIAL_TRAINING:
            hardened = copy.deepcopy(self.classifier(Evaluator(evaluator.model)))
            hardened.get_submodule("model").load_state_dict(self.hardened[evaluator.model])
            return hardened
        if evaluator.is_defended:
            return self.classifier(Evaluator(evaluator.model)).behind(
                self.defenses[evaluator.defense]
            )
        spec = self.models[evaluator.model]
        if spec.is_reference:
            return move(spec.load(device=self.device), self.device)
        classifier = spec.load()
        has_weights = next(classifier.parameters(), None) is not None
        if (
            has_weights
            and self.device != "auto"
            and torch.device(self.device).type != classifier.device.type
        ):
            raise InputError(
                f"{evaluator.model} is on {classifier.device}, and a model that you hold is never "
                f"moved; move it to {self.device} yourself"
            )
        return classifier

    def records(self, sample: Dataset) -> Records:
        """What identifies each part now. The models and defences are run on ``sample``."""
        first = Evaluator(next(iter(self.models)))
        return Records(
            {name: self._model_record(name, sample) for name in self.models},
            {label: self._attack_record(label) for label in self.attacks},
            {
                name: self._record(
                    defense, Evaluator(first.model, name), self._files["defense", name], sample
                )
                for name, defense in self.defenses.items()
            },
        )

    def _model_record(self, name: str, sample: Dataset) -> PartRecord:
        spec, classifier = self.models[name], self.classifier(Evaluator(name))
        return self._record(
            classifier.model,
            Evaluator(name),
            spec.files,
            sample,
            name=name,
            arguments={
                key: _described(value)
                for key, value in (spec.settings.get("arguments") or classifier.arguments).items()
            },
            interface=classifier.interface.model_dump(mode="json"),
        )

    def _attack_record(self, label: str) -> PartRecord:
        attack = self.attacks[label]
        with watching_reads() as files:
            helpers = attack.helpers()
        return part_record((attack, helpers), self._files["attack", label] | files)

    def _record(
        self,
        part: Any,
        evaluator: Evaluator,
        files: dict[str, str],
        sample: Dataset,
        /,
        **known: Any,
    ) -> PartRecord:
        if isinstance(part, Network) and part.is_as_built:  # It reads no file and keeps no log.
            return part_record(part, files, **known)
        exercise = partial(self.classifier(evaluator).verdict_logits, sample.points, sample)
        exercise()  # What it reads or works out only once must not set this record apart.
        with watching_reads() as read:
            exercise()
        return part_record(part, files | read, exercise, **known)


def _described(argument: Any) -> str:
    """Without an object's address. What it holds is part of the model's state."""
    return re.sub(r" at 0x\w+", "", repr(argument))


def as_spec(model: ModelLike) -> ModelSpec:
    """Text may carry the model's own options: ``net.py:Net,weights=best.pth,up=y,k=40``.

    Whatever is neither ``weights`` nor part of the interface is an argument of its constructor.
    """
    if isinstance(model, ModelSpec):
        return model
    if not isinstance(model, str) or "=" not in model or Path(model).exists():
        return ModelSpec(model)
    source, *assignments = re.split(r",(?=[\w.-]+=)", model)
    arguments, settings = parse_arguments(assignments), {}
    for given in list(arguments):
        name = given.replace("-", "_").removeprefix("model_")
        if name == "weights" or name in Interface.model_fields:
            settings[name] = arguments.pop(given)
            if name in ("class_names", "features"):
                settings[name] = str(settings[name]).split("+")
    return ModelSpec(source, settings | {"arguments": arguments})


def listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with repeats numbered."""
    return [
        f"{name} ({names[:i].count(name) + 1})" if name in names[:i] else name
        for i, name in enumerate(names)
    ]


def named_models(first: list[tuple[str, ModelSpec]], others: Any) -> dict[str, ModelSpec]:
    if isinstance(others, Mapping):
        models = first + [(name, as_spec(model)) for name, model in others.items()]
    else:
        models = first + [(spec.name(), spec) for spec in map(as_spec, listed(others))]
    names = distinct([name for name, _ in models])
    return {name: spec for name, (_, spec) in zip(names, models, strict=True)}


def named_defenses(sources: Any) -> dict[str, DefenseLike]:
    sources = listed(sources)
    names = [s if isinstance(s, str) else getattr(s, "__name__", type(s).__name__) for s in sources]
    if ADVERSARIAL_TRAINING in names:
        raise InputError(f"{ADVERSARIAL_TRAINING} needs a study file, to name its training data")
    return dict(zip(distinct([NONE, *names])[1:], sources, strict=True))
