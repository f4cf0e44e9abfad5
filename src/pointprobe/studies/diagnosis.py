"""The usual reasons why a sound model gets the clean clouds wrong."""

from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from ..attacks.core.criteria import logit_of
from ..data import Dataset
from ..data.point_labels import IGNORED
from ..models import Classifier, adapt
from ..models.interface import Normalisation

# Below this accuracy the usual causes are tried.
SUSPICIOUS = 0.8
# A cause is clear if it gains this share of the clouds, and worth a doubt from the second share.
_CLEAR_GAIN, _POSSIBLE_GAIN = 0.25, 0.1
# It must also gain this many clouds, or half of them where there are few.
_GAINED_CLOUDS = 5


class Cause(NamedTuple):
    remedy: str
    evidence: str
    is_clear: bool


class _Fit(NamedTuple):
    right: int
    likelihood: float


def point_accuracy(predictions: list[Tensor], data: Dataset) -> float:
    assert data.point_labels is not None
    labels = torch.cat(list(data.point_labels))
    return (torch.cat(predictions) == labels)[labels != IGNORED].double().mean().item()


def wrong_frame(
    classifier: Classifier, sample: Dataset, tell: Callable[[str], None]
) -> Cause | None:
    """Another up axis, normalisation or layout that suits the model better."""
    labels: Any = sample.labels
    # A segmenter's fit is in % of the points.
    count = 100 if classifier.segments else len(sample)

    def fit(change: dict[str, Any]) -> _Fit:
        try:
            logits = adapt(classifier, **change).verdict_logits(sample.points, sample)
        except Exception:  # The model cannot take this form, so it is not the cause.
            return _Fit(0, -np.inf)
        if classifier.segments:
            share = point_accuracy([own.argmax(dim=1) for own in logits], sample)
            return _Fit(round(count * share), share)
        own = logit_of(logits.softmax(dim=1), labels)
        return _Fit(int((logits.argmax(dim=1) == labels).sum()), own.mean().item())

    choices = {"up": "xyz", "normalisation": get_args(Normalisation)}
    if getattr(classifier.model, "card", None) and classifier.interface.normalisation == "sphere":
        del choices[
            "normalisation"
        ]  # It was trained here, on clouds that were placed as these are.
    if not hasattr(classifier.model, "declared_interface"):
        choices["layout"] = ("bnc", "bcn")
    change: dict[str, Any] = {}
    before = best = fit(change)
    while choices:  # Several things may be wrong: add the change that helps most, while one does.
        tell(f"trying another {' or '.join(choices)} on {len(sample)} clouds...")
        options = [
            {setting: value}
            for setting, values in choices.items()
            for value in values
            if value != getattr(classifier.interface, setting)
        ]
        found, option = max(((fit(change | one), one) for one in options), key=lambda pair: pair[0])
        if found.right <= best.right + (count > 10) or found.likelihood <= best.likelihood:
            break
        change, best = change | option, found
        del choices[next(iter(option))]

    gain = best.right - before.right
    is_clear = gain >= max(_CLEAR_GAIN * count, min(_GAINED_CLOUDS, count / 2), 2)
    if not is_clear and gain < max(_POSSIBLE_GAIN * count, 2):
        return None
    flags = " ".join(
        f"--{'model-up' if name == 'up' else name} {value}" for name, value in change.items()
    )
    evidence = f"{best.right / count:.0%} of a sample with that"
    if "up" in change and sample.frame is not None:
        evidence += f"; or the data is not {sample.frame.up} up, which --up mends"
    return Cause(f"{'needs' if is_clear else 'may need'} {flags}", evidence, is_clear)


def wrong_class_order(data: Dataset, predicted: Tensor) -> Cause | None:
    from scipy.optimize import linear_sum_assignment

    classes, labels = np.unique(np.asarray(data.labels), return_inverse=True)
    outputs, predictions = np.unique(predicted, return_inverse=True)
    confusion = np.zeros((len(classes), len(outputs)), int)
    np.add.at(confusion, (labels, predictions), 1)
    rows, columns = linear_sum_assignment(confusion, maximize=True)
    matched = confusion[rows, columns]
    # Any class can be matched to one of its own clouds, so that cloud is no evidence.
    evidence, possible = (matched - 1).clip(min=0).sum(), len(labels) - len(classes)
    before = np.mean(np.asarray(predicted == data.labels))
    needed = max(0.75, before + _CLEAR_GAIN, confusion.sum(axis=1).max() / len(labels) + 0.1)
    if len(classes) < 2 or evidence < max(needed * possible, _GAINED_CLOUDS):
        return None
    row, column = next(
        (r, c) for r, c in zip(rows, columns, strict=True) if classes[r] != outputs[c]
    )
    return Cause(
        "needs its classes listed in order with --class-names",
        f"{matched.sum() / len(labels):.0%} with them in another order: it gives "
        f"{data.class_names[classes[row]]!r} output {outputs[column]}, not {classes[row]}",
        is_clear=True,
    )
