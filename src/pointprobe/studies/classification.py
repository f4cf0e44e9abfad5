"""Predictions for single files."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..data import load_data, modelnet
from ..models.adapter import Adapter
from ..models.victim import borrowed


def classify_files(
    adapter: Adapter, files: Sequence[Path], *, points: int | None, up: str | None, top: int
) -> pd.DataFrame:
    """The ``top`` classes of every cloud, with their probabilities."""
    rows = []
    for file in files:
        data = load_data(file, points=points, up=up)
        clean = data.points if data.clean is None else data.clean
        with borrowed(adapter, clean, data.frame) as victim:
            probabilities = victim.exact_logits(data.points).softmax(dim=1)
        count = probabilities.shape[1]
        fallback = modelnet.CLASS_NAMES if count == len(modelnet.CLASS_NAMES) else range(count)
        names = adapter.interface.class_names or fallback
        for cloud, values, classes in zip(
            data.ids, *probabilities.topk(min(top, count)), strict=True
        ):
            rows += [
                (str(file), cloud, str(names[index]), value)
                for index, value in zip(classes.tolist(), values.tolist(), strict=True)
            ]
    return pd.DataFrame(rows, columns=["file", "id", "prediction", "probability"])
