"""The scorer's columns for a model that labels points."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..attacks.core.criteria import padded
from ..attacks.core.point_criteria import PointCriterion, criterion_of, instance_iou, overlaps
from ..data import Dataset
from ..data.point_labels import IGNORED
from .mious import as_text

# The column that holds each cloud's ``Predicted``. It is in no table.
PREDICTED = "predicted"


class Predicted(NamedTuple):
    """The class of each point [N], as a place in the set's ``point_class_names``, or -1."""

    clean: np.ndarray
    attacked: np.ndarray


def point_columns(
    versions: Mapping[str, Dataset | None], predict: Callable[[str], list[Tensor]]
) -> dict[str, Any]:
    """``versions`` are by the start of their columns' names, and in the model's classes."""
    data = versions[""]
    assert data is not None
    count, names = len(data), data.point_class_names
    parts, categories = data.parts(names), [None] * count
    if parts is not None:
        categories = [names[first].partition("/")[0] for first in parts.byte().argmax(dim=1)]
    columns: dict[str, Any] = {
        "id": np.array(data.ids, object),
        "label": np.array(categories, object),
        "target": np.full(count, data.goal and str(data.goal), object),
    }
    for start, own in versions.items():
        unknown, blank = np.full(count, np.nan), np.full(count, None)
        found = {"iou": unknown, "overlaps": blank, "left": unknown, "success": blank}
        if own is not None and own.point_labels is not None:
            predictions, criterion = padded(predict(start)), criterion_of(own)
            assert isinstance(criterion, PointCriterion)
            counts = overlaps(predictions, padded(own.point_labels, IGNORED), len(names))
            score = criterion.score(predictions).double().numpy()
            found = {
                "iou": instance_iou(counts.double(), parts).numpy(),
                "overlaps": np.array([as_text(cloud, names) for cloud in counts.numpy()], object),
                "left": score if own.goal else unknown,
                "success": score < criterion.enough,
            }
        columns |= {start + name: values for name, values in found.items()}
    del columns["clean_success"], columns["shuffled_overlaps"]
    return columns
