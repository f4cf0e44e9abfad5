"""The audit: one fixed study of corruptions and of every kind of budget."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from statistics import median_low
from typing import NamedTuple

from ..attacks import L2, PGD, AdvPCPlus, Attack, Budget, Linf, Points, Standard
from ..attacks.methods.turning import Turn
from ..attacks.smallest import FewestAdded, FewestDropped, SmallestMove
from ..corruptions.registry import BENCHMARKS, parse_corruptions
from ..data import Dataset
from ..errors import InputError
from ..models.classes import matched_classes
from ..models.weights import weights_digest
from ..pipeline.experiment import Experiment
from ..pipeline.manifest import NONE, AuditedThreat, AuditRecord, Evaluator
from ..pipeline.parts import ModelSpec, Parts, named_models
from ..pipeline.threats import CLEAN, DAMAGE
from .attacking import attack_experiment, unit_note
from .grid import Grid

# Raise it with any change to the threats, their sizes or their attacks.
VERSION = 2
CLOUDS = 100
# The first that serves is also the surrogate for transfer.
_REFERENCES = ("pointnet", "robust")
# A reference that gets less of the clean clouds right than this is of no use on the data.
_LEAST_ACCURACY = 0.5
# What the standard suite spends on a cloud that it cannot break.
_STANDING_PASSES = 400
# The further sizes of move on a segmenter's curve.
_CURVE = (0.005, 0.01, 0.02)


class _Threat(NamedTuple):
    attack: Attack
    budget: Budget | None
    stated: float

    @property
    def check(self) -> tuple[Attack, Budget | None]:
        """For a reference, of which no curve is needed."""
        attack = Standard() if isinstance(self.attack, SmallestMove) else self.attack
        return attack, self.budget and type(self.budget)(self.stated)

    def record(self) -> AuditedThreat:
        attack, budget = self.check
        return AuditedThreat(
            attack=self.attack.label,
            budget=str(self.budget or NONE),
            stated=self.stated,
            has_curve=self.attack.finds_smallest,
            check=(attack.label, str(budget or NONE)),
        )


def _threats(points: int) -> dict[str, _Threat]:
    """For clouds of about so many ``points``, cheapest first."""
    return {
        "rotation": _Threat(Turn(degrees=30), None, 30),
        # Its guide would be one of the references, which it is not to have seen.
        "transfer": _Threat(AdvPCPlus(guide=None), Linf(0.04), 0.04),
        "added": _Threat(FewestAdded(), Points(100), 10),
        "dropped": _Threat(FewestDropped(), Points(max(points // 2, 1)), max(points // 20, 1)),
        "l2": _Threat(SmallestMove(suite_at=1), L2(8), 1),
        "linf": _Threat(SmallestMove(suite_at=0.04), Linf(0.3), 0.04),
    }


def _point_threats() -> dict[str, _Threat]:
    """For a segmenter, which fails by degrees, and so has no smallest attack that breaks it."""
    return {
        "rotation": _Threat(Turn(degrees=30, draws=16), None, 30),
        "l2": _Threat(Standard(), L2(1), 1),
        "linf": _Threat(Standard(), Linf(0.04), 0.04),
    }


THREATS = (CLEAN, *DAMAGE, *_threats(1))


def audit_experiment(
    name: str,
    model: ModelSpec,
    data: Dataset,
    *,
    seed: int,
    check: bool,
    device: str,
    tell: Callable[[str], None],
) -> Experiment:
    segments = model.load(len(data.points[0]), device).segments
    models = named_models([(name, model)], {} if segments else _references(model, data, device))
    victim, *references = models
    threats = _point_threats() if segments else _threats(median_low(map(len, data.points)))
    if not references:
        threats.pop("transfer", None)

    def grid(victims: list[str], attack: Attack, budget: Budget | None, others: list[str]) -> Grid:
        return Grid(victims, {attack.label: attack}, [budget], others, [], [seed])

    grids = [
        Grid([victim], {}, [], references, [], [seed], corruptions=parse_corruptions(BENCHMARKS))
    ]
    for kind, threat in threats.items():
        if kind == "transfer":
            grids.append(grid(references[:1], *threat.check, [victim, *references[1:]]))
            continue
        grids.append(grid([victim], threat.attack, threat.budget, []))
        grids += [grid([reference], *threat.check, []) for reference in references]

    if segments:
        grids += [grid([victim], PGD(steps=10), Linf(size), []) for size in _CURVE]
    has_lengths = data.frame is not None and bool((data.frame.scales != 1).any())
    record = AuditRecord(
        version=VERSION,
        model=victim,
        threats={kind: threat.record() for kind, threat in threats.items()},
        unit=data.unit if has_lengths and not data.synthetic else None,
        surrogate=references[0] if references else None,
    )
    attacks = {label: attack for own in grids for label, attack in own.attacks.items()}
    experiment = attack_experiment(
        Parts(models, attacks, {}, device),
        grids,
        data,
        target=None,
        check=check,
        tell=tell,
        references=references,
        audit=record,
        title=f"Audit of {victim}",
    )
    if record.unit:
        experiment.manifest.notes.append(unit_note(data))
    # Corruptions first, and the references' own attacks last.
    order = sorted(
        experiment.sources,
        key=lambda own: (own.is_stored, victim not in dict(own.sets[0].evaluators)),
    )
    return replace(experiment, sources=order)


def _references(model: ModelSpec, data: Dataset, device: str) -> dict[str, ModelSpec]:
    """The bundled models, other than this one, that know the data's classes but not its clouds."""
    if data.labels is None or not data.class_names:
        return {}
    found = {}
    for name in _REFERENCES:
        spec = ModelSpec(name)
        other = spec.load(device=device)
        is_same = weights_digest(other.model) == weights_digest(model.load().model)
        if is_same or other.trained_on.intersection(data.fingerprints):
            continue
        with suppress(InputError):
            classes = matched_classes(name, other, data)
            if not set(data.class_names) & set(classes.names):  # Mere numbers match any model.
                continue
            labels = classes.renumbered(data).labels
            assert labels is not None
            if other.predict(data.points, data).eq(labels).double().mean() >= _LEAST_ACCURACY:
                found[name] = spec
    return found


def suite_seconds(experiment: Experiment) -> float:
    """What the standard suite adds to an audit if every cloud stands at the stated budgets."""
    attacks = experiment.parts.attacks.values()
    suites = sum(isinstance(attack, SmallestMove) for attack in attacks)
    seconds = experiment.costs.gradient(Evaluator(experiment.manifest.victims[0]))
    return suites * experiment.manifest.data.clouds * _STANDING_PASSES * seconds
