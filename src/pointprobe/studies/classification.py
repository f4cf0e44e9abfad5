"""Predictions for single files."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from torch import Tensor

from ..data import Dataset, load_data, modelnet
from ..errors import InputError
from ..models import Classifier


def classify_files(
    classifier: Classifier, files: Sequence[Path], *, points: int | None, up: str | None, top: int
) -> tuple[pd.DataFrame, list[str]]:
    """The ``top`` classes of every cloud, and a line for each file whose up axis is in doubt."""
    if classifier.segments:
        raise InputError("this model labels points, not clouds; `evaluate` saves its predictions")
    rows, doubts, usual = [], [], classifier.interface.points
    for file in files:
        data = load_data(file, points=points, default_points=usual, up=up)
        assert data.frame
        probabilities = _probabilities(classifier, data)
        count = probabilities.shape[1]
        fallback = modelnet.CLASS_NAMES if count == len(modelnet.CLASS_NAMES) else range(count)
        names = classifier.interface.class_names or fallback
        for cloud, values, classes in zip(
            data.ids, *probabilities.topk(min(top, count)), strict=True
        ):
            rows += [
                (str(file), cloud, data.frame.up, str(names[index]), value)
                for index, value in zip(classes.tolist(), values.tolist(), strict=True)
            ]
        if up is None:
            other = "y" if data.frame.up == "z" else "z"
            turned = _probabilities(
                classifier, load_data(file, points=points, default_points=usual, up=other)
            )
            surest, own = turned[0].max(dim=0), probabilities[0].max(dim=0)
            if surest.indices != own.indices and surest.values > own.values:
                guess = names[int(surest.indices)]
                doubts.append(
                    f"{file} may be {other} up: --up {other} gives {guess} ({surest.values:.3f})"
                )
    return pd.DataFrame(rows, columns=["file", "id", "up", "prediction", "probability"]), doubts


def _probabilities(classifier: Classifier, data: Dataset) -> Tensor:
    return classifier.verdict_logits(data.points, data).softmax(dim=1)
