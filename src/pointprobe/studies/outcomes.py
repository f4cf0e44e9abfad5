"""One row a cloud, for one set of attacked clouds on one model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..attacks.core.judge import succeeded
from ..data import Dataset
from .grid import SetKey
from .rates import DISTANCES
from .subjects import Subject


def outcomes(
    key: SetKey,
    kept: str | None,
    subject: Subject,
    defense: str,
    data: Dataset,
    verdicts: Mapping[str, Any],
    measures: Mapping[str, Any],
) -> pd.DataFrame:
    """``verdicts`` has the classes given to the attacked clouds ("prediction") and, where known,
    to the "clean" ones, the "noise" control and the "rebuilt" ones.
    """
    labels, targets = subject.labels, subject.renumbered(data.targets)
    predictions, clean, noise, rebuilt = (
        None if verdicts.get(name) is None else torch.as_tensor(verdicts[name])
        for name in ("prediction", "clean", "noise", "rebuilt")
    )
    assert predictions is not None

    def flags(values: Tensor | None) -> Any:
        return pd.array([None] * len(labels) if values is None else values.numpy(), dtype="boolean")

    def names(classes: Tensor | None) -> list[str] | None:
        return None if classes is None else subject.names(classes)

    unknown = np.full(len(labels), np.nan)
    return pd.DataFrame(
        {
            "victim": key.victim,
            "attack": key.attack,
            "budget": key.budget,
            "defense": defense,
            "attacker": "adaptive" if key.through == defense != "none" else "oblivious",
            "evaluated_on": subject.name,
            "seed": key.seed,
            "kept": kept,
            "id": data.ids,
            "label": names(labels),
            "target": names(targets),
            "clean_prediction": names(clean),
            "prediction": names(predictions),
            "rebuilt_prediction": names(rebuilt),
            "clean_correct": flags(None if clean is None else clean == labels),
            "correct": flags(predictions == labels),
            "success": flags(succeeded(predictions, labels, targets)),
            "noise_success": flags(None if noise is None else succeeded(noise, labels, targets)),
            "noise_correct": flags(None if noise is None else noise == labels),
            **{name: np.asarray(measures.get(name, unknown)) for name in [*DISTANCES, "steps"]},
        }
    )
