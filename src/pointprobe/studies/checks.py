"""Checks of the set-up before a long run, so that a broken one is not reported as robustness."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from .. import geometry
from ..attacks import Attack
from ..attacks.core.criteria import padded
from ..attacks.core.point_criteria import LowerIoU, criterion_of
from ..attacks.methods.guide import shared_classes
from ..data import Dataset
from ..data.splits import balanced_sample
from ..errors import InputError
from ..models import Classifier
from ..models.classes import in_numbering_of
from ..models.modes import frozen
from ..models.probing import as_classifier, describe_interface
from ..models.weights import weights_digest
from ..pipeline.manifest import Evaluator
from ..pipeline.scorer import Scorer
from ..randomness import seeded
from .diagnosis import SUSPICIOUS, point_accuracy, wrong_class_order, wrong_frame

OBLIVIOUS = "No attack here knew of the defences, so their rows overstate them."

_SAMPLE, _SAMPLE_POINTS = 60, 2**15


@dataclass
class Findings:
    """With ``stop``, a fault whose cause is known is an error."""

    stop: bool
    tell: Callable[[str], None] = lambda _: None
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def add_fault(self, text: str, *, has_cause: bool = False) -> None:
        if has_cause and self.stop:
            raise InputError(f"{text} (--no-check runs anyway)")
        self.doubts.append(f"{text}.")
        self.faults.append(f"{text}.")

    def fields(self) -> dict[str, list[str]]:
        """Of the manifest."""
        lists = {"notes": self.notes, "doubts": self.doubts, "faults": self.faults}
        return {name: list(dict.fromkeys(texts)) for name, texts in lists.items()}


def check_model(
    name: str,
    scorer: Scorer,
    data: Dataset,
    seed: int,
    findings: Findings,
    is_labeller: bool = False,
) -> None:
    """On the clean clouds ``data``. If ``is_labeller``, their labels are this model's own."""
    classifier, own = scorer.parts.classifier(Evaluator(name)), scorer.renumbered(name, data)
    if not getattr(classifier.model, "card", None):
        findings.notes.append(f"{name} {describe_interface(classifier.interface)}.")
    findings.notes += [f"{name} {note}." for note in classifier.notes]
    if columns := classifier.interface.feature_columns(data.feature_names):
        names = ", ".join(data.feature_names[column] for column in columns)
        findings.notes.append(f"{name} is given each point's {names}, as stored.")
    elif classifier.interface.channels == 6:
        findings.notes.append(f"{name} is given normals that are estimated from the points.")
    for doubt in classifier.doubts:
        findings.add_fault(f"{name} {doubt}")
    if classifier.is_random:
        findings.doubts.append(
            f"{name} is random even in eval mode (a random sampling start, or dropout?). "
            "Each verdict uses its own seeded draw, which the attacks do not see."
        )
    elif not classifier.capabilities.batch_invariant:
        _check_batch(name, classifier, data)

    if classifier.segments:
        found = scorer.predictions(Evaluator(name), own, seed, is_clean=True)
        _check_points(name, classifier, own, found, findings, is_labeller)
        if is_labeller and classifier.is_random:
            _note_disagreement(name, scorer, own, seed, findings)
        return
    predictions = scorer.logits(Evaluator(name), data, seed, is_clean=True).argmax(dim=1)
    if is_labeller:
        if len(data) >= 8 and len(predictions.unique()) == 1:
            findings.add_fault(
                f"{name} gives every cloud the class {own.class_names[predictions[0]]!r}, and "
                "there are no labels to check that by. Were its weights loaded? Give --labels"
            )
    elif not classifier.doubts:
        _check_accuracy(name, classifier, own, predictions, findings)


def check_before_training(name: str, classifier: Classifier, data: Dataset) -> None:
    """Training would undo a wrong frame or class order, and that would pass for a gain."""
    if classifier.segments:
        if data.point_labels is not None:
            sample = in_numbering_of(classifier, _few(data))
            found = list(classifier.predict(sample.points, sample))
            _check_points(name, classifier, sample, found, Findings(stop=True), False)
        return
    sample = _sample(in_numbering_of(classifier, data))
    predictions = classifier.predict(sample.points, sample)
    _check_accuracy(name, classifier, sample, predictions, Findings(stop=True))


def _check_accuracy(
    name: str, classifier: Classifier, data: Dataset, predictions: Tensor, findings: Findings
) -> None:
    accuracy = np.mean(np.asarray(predictions == data.labels))
    if accuracy >= SUSPICIOUS:
        return
    finding = f"it gets only {accuracy:.0%} of the clean clouds right"
    cause = wrong_frame(classifier, _sample(data), lambda text: findings.tell(f"{name}: {text}"))
    if not (cause and cause.is_clear):
        cause = wrong_class_order(data, predictions) or cause
    if cause and cause.is_clear:
        findings.add_fault(
            f"{name} {cause.remedy}: {finding}, but {cause.evidence}", has_cause=True
        )
    elif cause:
        findings.doubts.append(f"{name} {cause.remedy}: {finding}, but {cause.evidence}.")
    if not (cause and cause.is_clear) and accuracy < max(0.5, 1 / len(data.class_names) + 0.15):
        findings.add_fault(
            f"{name} gets only {accuracy:.0%} of the clean clouds right, and no up axis, scale, "
            "layout or class order explains it. Were its weights loaded? These figures say "
            "little about its robustness"
        )


def _check_points(
    name: str,
    classifier: Classifier,
    data: Dataset,
    predictions: list[Tensor],
    findings: Findings,
    is_labeller: bool,
) -> None:
    if is_labeller and len(classes := torch.cat(predictions).unique()) == 1:
        findings.add_fault(
            f"{name} gives every point the class {data.point_class_names[classes[0]]!r}, and "
            "there are no labels to check that by. Were its weights loaded? Give --labels"
        )
    if classifier.doubts or (accuracy := point_accuracy(predictions, data)) >= SUSPICIOUS:
        return
    sample, finding = _few(data), f"only {accuracy:.0%} of the clean points"
    cause = wrong_frame(classifier, sample, lambda text: findings.tell(f"{name}: {text}"))
    if cause:
        text = f"{name} {cause.remedy}: it gets {finding} right, but {cause.evidence}"
        if cause.is_clear:
            return findings.add_fault(text, has_cause=True)
        findings.doubts.append(f"{text}.")
    if accuracy < 0.5:
        findings.add_fault(
            f"{name} gets {finding} right, and no up axis, scale or layout explains it. Were its "
            "weights loaded, and are its classes in the data's order? These figures say little "
            "about its robustness"
        )


def _few(data: Dataset) -> Dataset:
    """Evenly spaced clouds, as many as have about ``_SAMPLE_POINTS`` points."""
    return data.select(slice(0, None, -(-sum(map(len, data.points)) // _SAMPLE_POINTS)))


def _note_disagreement(
    name: str, scorer: Scorer, data: Dataset, seed: int, findings: Findings
) -> None:
    """The clean figure of model-labelled data is 100%, which no other draw reaches."""
    few = replace(data.select(slice(4)), goal=None)
    again = padded(scorer.predictions(Evaluator(name), few, seed + 1))
    criterion = criterion_of(few)
    assert isinstance(criterion, LowerIoU)
    findings.doubts.append(
        f"Another draw of {name} on the clean clouds agrees with its labels to an mIoU of "
        f"{criterion.score(again).mean():.0%}, so judge an attack against that and its control."
    )


def _sample(data: Dataset) -> Dataset:
    assert data.labels is not None
    return data.select(balanced_sample(data.labels.numpy(), _SAMPLE, 0))


def _check_batch(name: str, classifier: Classifier, data: Dataset) -> None:
    few = data.select(geometry.indices_by_size(data.points)[0][:4])
    if classifier.segments:  # Scenes are large.
        few = few.select(slice(max(_SAMPLE_POINTS // len(few.points[0]), 2)))
    origin = classifier.origin(few)
    with frozen(classifier.model), seeded(0), torch.no_grad():
        together = classifier.attack_logits(origin.clean, origin, 0)
        rows = [slice(row, row + 1) for row in range(len(few))]
        alone = torch.cat([classifier.attack_logits(origin.clean[r], origin[r], 0) for r in rows])
    gaps = (alone.softmax(dim=-1) - together.softmax(dim=-1)).abs().amax(dim=-1)
    differs = gaps.view(len(few), -1).mean(dim=1) > 0.01
    if differs.sum() > len(few) / 2:  # Most, not any: rounding can tip one neighbour graph.
        raise InputError(
            f"{name} scores a cloud differently alone and in a batch: was it exported in "
            "train mode? If it is meant to see one cloud at a time, pass --batch-size 1"
        )


def check_attacks(victim: str, scorer: Scorer, data: Dataset, findings: Findings) -> None:
    parts, checked = scorer.parts, set()
    for label, attack in parts.attacks.items():
        autoencoder = attack.reconstructor()
        if autoencoder is not None and (key := _identity(autoencoder)) not in checked:
            checked.add(key)
            _check_autoencoder(label, autoencoder, victim, scorer, _sample(data), findings)
        _check_helpers(label, attack, victim, scorer, findings)
        _check_guide(label, attack, victim, scorer, data, findings)
    if len(parts.models) > 1 and any(attack.is_suite for attack in parts.attacks.values()):
        findings.notes.append(
            "standard stops at its first success; to test transfer, add advpc-plus."
        )


def note_equivalent(victim: str, scorer: Scorer, data: Dataset, findings: Findings) -> None:
    classifier = scorer.parts.classifier(Evaluator(victim))
    searched = (attack.searched(classifier, data) for attack in scorer.parts.attacks.values())
    if equivalent := next((own.equivalent for own in searched if own.equivalent), None):
        findings.notes.append(
            f"Attacks search on a faster equivalent of {victim}, which agrees with it on these "
            f"clouds: {equivalent.describe()}. Every verdict is the model's own. --no-accelerate "
            "turns this off."
        )


def _identity(model: object) -> object:
    inner = model.model if isinstance(model, Classifier) else model
    return weights_digest(inner) or id(inner)


def _check_helpers(
    label: str, attack: Attack, victim: str, scorer: Scorer, findings: Findings
) -> None:
    seen = set(map(_identity, attack.helpers().values()))
    for name in scorer.parts.models:
        if name != victim and _identity(scorer.parts.classifier(Evaluator(name))) in seen:
            findings.doubts.append(f"{label} attacks {name} too, so its rows show no transfer.")


def _check_guide(
    label: str, attack: Attack, victim: str, scorer: Scorer, data: Dataset, findings: Findings
) -> None:
    if (model := attack.helpers().get("guide")) is None:
        return
    guide, own = as_classifier(model, len(data.points[0])), scorer.renumbered(victim, data)
    if shared_classes(scorer.parts.classifier(Evaluator(victim)), guide, own) is None:
        findings.notes.append(
            f"{label} goes without its guide, whose class names are not those of {victim}. "
            "`pointprobe train robust` makes a guide for other classes."
        )


def _check_autoencoder(
    label: str,
    autoencoder: Callable[..., Tensor],
    victim: str,
    scorer: Scorer,
    sample: Dataset,
    findings: Findings,
) -> None:
    """How well an attack's auto-encoder suits the data."""
    rebuilt = scorer.rebuilt(autoencoder, sample)
    pairs = zip(rebuilt.points, sample.points, strict=True)
    error = torch.cat([geometry.chamfer(a[None], b[None]) for a, b in pairs]).mean().item()
    before = scorer.logits(Evaluator(victim), sample, 0, is_clean=True).argmax(dim=1)
    kept = (scorer.logits(Evaluator(victim), rebuilt, 0).argmax(dim=1) == before).double().mean()
    own = getattr(getattr(autoencoder, "card", None), "metrics", {}).get("validation chamfer")
    text = (
        f"The auto-encoder of {label} rebuilds {len(sample)} of these clouds to a Chamfer "
        f"distance of {error:.4f}{f' (on its own data: {own:.4f})' if own else ''}, "
        f"and {victim} gives {kept:.0%} of them the same class as before."
    )
    if own and error > 2 * own:
        findings.doubts.append(
            f"{text} Train one for this data with `pointprobe train autoencoder`."
        )
    else:
        findings.notes.append(text)
