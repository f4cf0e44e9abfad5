"""Giving a classifier a faster equivalent, where a search is long enough to repay making it."""

from weakref import WeakKeyDictionary

from torch import Tensor

from .. import geometry
from ..acceleration import Equivalent, faster_equivalent
from ..architectures.network import Network
from ..data import Dataset
from .classifier import Classifier
from .interface import Model, logits_of
from .modes import frozen, full_precision

# Checking an equivalent costs about five of the model's own passes, and each cloud's result one.
_LEAST_PASSES, _LEAST_PASSES_A_CLOUD = 60, 4

# By the classifier and not by its model, whose weights may change between two calls of the API.
_known: WeakKeyDictionary[Classifier, Equivalent | None] = WeakKeyDictionary()


def accelerated(classifier: Classifier, data: Dataset, passes_a_cloud: float) -> Classifier:
    """With an equivalent that was checked on some of ``data``; or else as it is."""
    is_short = passes_a_cloud < _LEAST_PASSES_A_CLOUD or passes_a_cloud * len(data) < _LEAST_PASSES
    is_ours = isinstance(classifier.model, Network)
    if is_short or is_ours or classifier.equivalent or not classifier.interface.accelerate:
        return classifier
    if classifier not in _known:
        _known[classifier] = _equivalent(classifier, data)
    return classifier.changed(equivalent=_known[classifier])


def known_gain(classifier: Classifier) -> float:
    """How many times faster its equivalent is, if one has been made."""
    return equivalent.gain if (equivalent := _known.get(classifier)) else 1.0


def _equivalent(classifier: Classifier, data: Dataset) -> Equivalent | None:
    def logits(model: Model, points: Tensor) -> Tensor:
        return logits_of(model, classifier.interface, points)

    groups = geometry.indices_by_size(data.points)
    # Among scans of many sizes, those that carry most of the work.
    rows = max(groups, key=lambda rows: len(rows) * len(data.points[rows[0]]))
    origin = classifier.origin(data.select(rows[:4]))
    clouds = origin.placed(origin.with_features(origin.clean))
    with frozen(classifier.model), full_precision(classifier.device):
        return faster_equivalent(classifier.model, logits, clouds)
