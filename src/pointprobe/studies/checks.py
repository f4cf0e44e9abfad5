"""Checks of the set-up before a long run, so that a broken one is not reported as robustness."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from .. import geometry
from ..attacks import AdvPC, AdvPCPlus, Attack, Standard
from ..data import Dataset
from ..data.splits import balanced_sample
from ..errors import InputError
from ..models import adapt
from ..models.adapter import Normalisation
from ..models.modes import frozen
from ..randomness import seeded
from ..architectures.network import Network
from ..models.probing import describe_interface
from ..models.victim import Victim
from ..models.weights import weights_digest
from .subjects import Subject

OBLIVIOUS = "No attack here knew of the defences, so their rows overstate them."

_SAMPLE = 60
# Below this accuracy the usual causes are tried; one fits if it gains this share and this many.
_SUSPICIOUS, _GAIN, _GAINED_CLOUDS = 0.75, 0.25, 5


def check_set_up(
    subjects: Sequence[Subject], data: Dataset, attacks: Sequence[Attack], *, stop: bool
) -> tuple[list[str], list[str]]:
    """What was found out about the models and any auto-encoder, and what is cause for doubt."""
    notes, doubts = [], []
    for subject in subjects:
        adapter = subject.victim.adapter
        if not (isinstance(adapter.model, Network) and adapter.model.card):
            notes.append(f"{subject.name} {describe_interface(adapter.interface)}.")
        doubts += check_model(subject, data, stop=stop)
    users = {a.autoencoder: a for a in attacks if isinstance(a, AdvPC) and a.gamma}
    for attack in users.values():
        text, is_poor = _check_autoencoder(attack, subjects[0], data)
        (doubts if is_poor else notes).append(text)
    if len(subjects) > 1 and any(isinstance(attack, Standard) for attack in attacks):
        notes.append("standard stops at its first success; to test transfer, add advpc-plus.")
    return notes, [*doubts, *_check_ensembles(subjects, attacks)]


def _check_ensembles(subjects: Sequence[Subject], attacks: Sequence[Attack]) -> Iterator[str]:
    for attack in (a for a in attacks if isinstance(a, AdvPCPlus) and a.ensemble):
        seen = {weights_digest(other.model) or id(other.model) for other in attack.surrogates()}
        for subject in subjects:
            model = subject.victim.adapter.model
            if (weights_digest(model) or id(model)) in seen:
                yield f"{attack.label} attacks {subject.name} too, so its rows show no transfer."


def check_model(subject: Subject, data: Dataset, *, stop: bool = True) -> list[str]:
    """Doubts about the model on this data. With ``stop``, a cause that is found is an error."""
    doubts = list(_check_determinism(subject))
    accuracy = (subject.clean_predictions == subject.labels).double().mean().item()
    if accuracy >= _SUSPICIOUS:
        return doubts
    finding = f"{subject.name} gets only {accuracy:.0%} of the clean clouds right"
    if cause := _wrong_frame(subject, data) or _wrong_class_order(subject):
        if stop:
            raise InputError(f"{finding}, {cause} (--no-check runs anyway)")
        return [*doubts, f"{finding}, {cause}."]
    if accuracy < max(0.5, 1 / len(subject.class_names) + 0.15):
        doubts.append(
            f"{finding}, and no up axis, scale, layout or class order explains it. "
            "Were its weights loaded? These figures say little about its robustness."
        )
    return doubts


def _sample(subject: Subject, data: Dataset) -> tuple[Dataset, Tensor]:
    chosen = balanced_sample(subject.labels.numpy(), _SAMPLE, 0)
    return data.select(chosen), torch.from_numpy(chosen)


def _differ(a: Tensor, b: Tensor) -> bool:
    return bool((a.softmax(dim=1) - b.softmax(dim=1)).abs().max() > 0.01)


def _check_determinism(subject: Subject) -> Iterator[str]:
    victim = subject.victim
    if isinstance(victim.adapter.model, Network):
        return
    rows = geometry.indices_by_size(victim.clean)[0][:4]
    points = [victim.clean[row] for row in rows]
    alone = victim.exact_logits(victim.clean[: rows[-1] + 1])[rows]
    if not torch.allclose(
        alone, victim.exact_logits(victim.clean[: rows[-1] + 1], draw=1)[rows], atol=1e-4
    ):
        yield (
            f"{subject.name} is random even in eval mode (a random sampling start, or dropout?). "
            "Verdicts use one fixed draw, which the attacks do not see."
        )
        return
    with seeded(0), torch.no_grad():
        together = victim.logits(torch.stack(points).to(victim.device), torch.tensor(rows)).cpu()
    # Most, not any: rounding can tip one cloud's neighbour graph.
    if sum(_differ(a[None], b[None]) for a, b in zip(alone, together, strict=True)) > len(rows) / 2:
        raise InputError(
            f"{subject.name} scores a cloud differently alone and in a batch: was it exported in "
            "train mode? If it is meant to see one cloud at a time, pass --batch-size 1"
        )


def _wrong_frame(subject: Subject, data: Dataset) -> str | None:
    sample, chosen = _sample(subject, data)
    clean = sample.points if sample.clean is None else sample.clean
    labels, adapter = subject.labels[chosen], subject.victim.adapter
    before = int((subject.clean_predictions[chosen] == labels).sum())

    def right(change: dict[str, Any]) -> int:
        try:
            victim = Victim(adapt(adapter, **change), clean, sample.frame)
            return int((victim.predict(clean) == labels).sum())
        except Exception:  # The model cannot take this form, so it is not the cause.
            return 0

    choices = {"up": "xyz", "normalisation": get_args(Normalisation)}
    if not isinstance(adapter.model, Network):
        choices["layout"] = ("bnc", "bcn")
    singles = [
        {setting: value}
        for setting, values in choices.items()
        for value in values
        if value != getattr(adapter.interface, setting)
    ]
    change: dict[str, Any] = {}
    best = before
    for (
        _
    ) in choices:  # Several things may be wrong: add the change that helps most, while one does.
        count, option = max(
            ((right(change | one), change | one) for one in singles), key=itemgetter(0)
        )
        if count <= best + 1:
            break
        change, best = option, count
    if best - before < max(_GAIN * len(labels), _GAINED_CLOUDS):
        return None
    flags = " ".join(
        f"--{'model-' * (name == 'up')}{name} {value}" for name, value in change.items()
    )
    if "up" in change and sample.frame is not None:
        flags += f"; or the data is not {sample.frame.up} up, which --up mends"
    return f"but {best / len(labels):.0%} of a sample with {flags}"


def _wrong_class_order(subject: Subject) -> str | None:
    from scipy.optimize import linear_sum_assignment

    classes, labels = np.unique(subject.labels, return_inverse=True)
    outputs, predictions = np.unique(subject.clean_predictions, return_inverse=True)
    confusion = np.zeros((len(classes), len(outputs)), int)
    np.add.at(confusion, (labels, predictions), 1)
    rows, columns = linear_sum_assignment(confusion, maximize=True)
    matched = confusion[rows, columns]
    # Any class can be matched to one of its own clouds, so that cloud is no evidence.
    evidence, possible = (matched - 1).clip(min=0).sum(), len(labels) - len(classes)
    before = (subject.clean_predictions == subject.labels).double().mean().item()
    needed = max(_SUSPICIOUS, before + _GAIN, confusion.sum(axis=1).max() / len(labels) + 0.1)
    if len(classes) < 2 or evidence < max(needed * possible, _GAINED_CLOUDS):
        return None
    row, column = next(
        (r, c) for r, c in zip(rows, columns, strict=True) if classes[r] != outputs[c]
    )
    return (
        f"but {matched.sum() / len(labels):.0%} with its classes in another order: it gives "
        f"{subject.class_names[classes[row]]!r} output {outputs[column]}, not {classes[row]}; "
        "list its classes in order with --class-names"
    )


def _check_autoencoder(attack: AdvPC, subject: Subject, data: Dataset) -> tuple[str, bool]:
    """How well the attack's auto-encoder suits the data, and whether that is a cause for doubt."""
    sample, chosen = _sample(subject, data)
    autoencoder = attack.load_autoencoder(subject.victim.device)
    with frozen(autoencoder), seeded(0), torch.no_grad():
        clouds = [cloud[None].to(subject.victim.device) for cloud in sample.points]
        rebuilt = [autoencoder(cloud) for cloud in clouds]
        error = torch.cat(list(map(geometry.chamfer, rebuilt, clouds))).mean().item()
    victim = Victim(subject.victim.adapter, sample.points, sample.frame)
    kept = victim.predict([cloud[0] for cloud in rebuilt]) == subject.clean_predictions[chosen]
    own = getattr(getattr(autoencoder, "card", None), "metrics", {}).get("validation chamfer")
    text = (
        f"The auto-encoder of {attack.label} rebuilds {len(sample)} of these clouds to a Chamfer "
        f"distance of {error:.4f}{f' (on its own data: {own:.4f})' if own else ''}, "
        f"and {subject.name} gives {kept.double().mean():.0%} of them the same class as before."
    )
    poor = bool(own and error > 2 * own)
    advice = " Train one for this data with `pointprobe train autoencoder`."
    return text + advice * poor, poor
