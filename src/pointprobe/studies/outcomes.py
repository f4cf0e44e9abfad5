"""One row a cloud, for one set of attacked clouds on one model."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..attacks.judge import succeeded
from ..data import Dataset
from ..geometry import Clouds
from .rates import DISTANCES
from .subjects import Subject


def outcomes(
    subject: Subject,
    attacked: Dataset,
    control: Clouds | None,
    measures: dict[str, Tensor],
) -> pd.DataFrame:
    """Columns that need the clean clouds are empty if the set lacks them."""
    labels, targets = subject.labels, subject.renumbered(attacked.targets)
    predictions = subject.victim.predict(attacked.points)
    provenance, has_clean = attacked.provenance or {}, attacked.clean is not None

    def flags(values: Tensor | None) -> Any:
        return pd.array([None] * len(labels) if values is None else values.numpy(), dtype="boolean")

    noise = None if control is None else succeeded(subject.victim.predict(control), labels, targets)
    return pd.DataFrame(
        {
            "attack": provenance.get("attack", attacked.name),
            "budget": provenance.get("budget", "unknown"),
            "defense": subject.defense,
            "attacker": "adaptive"
            if provenance.get("through", "none") == subject.defense != "none"
            else "oblivious",
            "evaluated_on": subject.name,
            "kept": provenance.get("settings", {}).get("keep"),
            "id": attacked.ids,
            "label": subject.names(labels),
            "target": None if targets is None else subject.names(targets),
            "clean_prediction": subject.names(subject.clean_predictions) if has_clean else None,
            "prediction": subject.names(predictions),
            "clean_correct": flags(subject.clean_predictions == labels if has_clean else None),
            "correct": flags(predictions == labels),
            "success": flags(succeeded(predictions, labels, targets)),
            "noise_success": flags(noise),
            **{
                name: np.asarray(measures.get(name, torch.full((len(labels),), torch.nan)).cpu())
                for name in [*DISTANCES, "steps"]
            },
        }
    )
