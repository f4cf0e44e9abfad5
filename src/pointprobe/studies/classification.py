"""Predictions for single files."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from torch import Tensor

from ..data import Dataset, load_data, modelnet
from ..models.adapter import Adapter
from ..models.victim import borrowed


def classify_files(
    adapter: Adapter, files: Sequence[Path], *, points: int | None, up: str | None, top: int
) -> tuple[pd.DataFrame, list[str]]:
    """The ``top`` classes of every cloud, and a line for each file whose up axis is in doubt."""
    rows, doubts = [], []
    for file in files:
        data = load_data(file, points=points, up=up)
        assert data.frame
        probabilities = _probabilities(adapter, data)
        count = probabilities.shape[1]
        fallback = modelnet.CLASS_NAMES if count == len(modelnet.CLASS_NAMES) else range(count)
        names = adapter.interface.class_names or fallback
        for cloud, values, classes in zip(
            data.ids, *probabilities.topk(min(top, count)), strict=True
        ):
            rows += [
                (str(file), cloud, data.frame.up, str(names[index]), value)
                for index, value in zip(classes.tolist(), values.tolist(), strict=True)
            ]
        if up is None:
            other = "y" if data.frame.up == "z" else "z"
            turned = _probabilities(adapter, load_data(file, points=points, up=other))
            surest, own = turned[0].max(dim=0), probabilities[0].max(dim=0)
            if surest.indices != own.indices and surest.values > own.values:
                guess = names[int(surest.indices)]
                doubts.append(
                    f"{file} may be {other} up: --up {other} gives {guess} ({surest.values:.3f})"
                )
    return pd.DataFrame(rows, columns=["file", "id", "up", "prediction", "probability"]), doubts


def _probabilities(adapter: Adapter, data: Dataset) -> Tensor:
    with borrowed(adapter, data.points if data.clean is None else data.clean, data.frame) as victim:
        return victim.exact_logits(data.points).softmax(dim=1)
