"""The clouds that the page's 3D viewer shows."""

from base64 import b64encode
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.drawing import thinned
from ..errors import InputError
from ..architectures.autoencoder import AutoEncoder
from ..models.loading import load_network
from ..studies.evaluation import Evaluation
from ..studies.grid import SetKey
from .pictures import own_rows, set_rows
from .tables import tested_on

# In the whole page, and in one set. With these the page stays under about 8 MB.
_EXAMPLES, _EXAMPLES_A_SET, _POINTS = 200, 12, 2048


def viewer_data(evaluation: Evaluation) -> dict[str, Any]:
    """The first cloud of each class in each set: none is chosen for its outcome."""
    keys = list(evaluation.sets)[:_EXAMPLES]
    count = min(_EXAMPLES // max(len(keys), 1), _EXAMPLES_A_SET)
    rebuild = _autoencoder(evaluation)
    clouds: dict[tuple[str, float], int] = {}

    def stored(cloud: Tensor) -> int:
        """Its place in the page's list of clouds, each int16 after a scale."""
        points = thinned(cloud.numpy(force=True), _POINTS)
        scale = max(float(np.abs(points).max()), 1e-6) / 32767
        text = b64encode((points / scale).round().astype("<i2").tobytes()).decode()
        return clouds.setdefault((text, scale), len(clouds))

    sets = []
    for key in keys:
        attacked, own = evaluation.sets[key], own_rows(evaluation, key)
        assert attacked.clean is not None
        rows = set_rows(evaluation, key)
        examples = []
        for place, row in own.drop_duplicates("label").head(count).iterrows():
            after = attacked.points[place]
            with torch.no_grad():
                rebuilt = rebuild and stored(rebuild(after[None].cpu())[0])
            verdicts = rows.iloc[place :: len(own)].to_dict("records")
            examples.append(
                {
                    "title": f"{row['label']} ({row['id']})"
                    + (f", aimed at {row['target']}" if pd.notna(row["target"]) else ""),
                    "label": row["label"],
                    "clean": stored(attacked.clean[place]),
                    "attacked": stored(after),
                    "paired": bool(pd.notna(row["l2"])),
                    "rebuilt": rebuilt,
                    "rebuiltClass": row["rebuilt_prediction"]
                    if pd.notna(row["rebuilt_prediction"])
                    else None,
                    "verdicts": [
                        [tested_on(v), v["clean_prediction"], v["prediction"]] for v in verdicts
                    ],
                }
            )
        sets.append({"title": _title(key, evaluation), "examples": examples})
    return {"sets": sets, "clouds": list(clouds)}


def _title(key: SetKey, evaluation: Evaluation) -> str:
    through = f" through {key.through}" * (key.through != "none")
    seed = f", seed {key.seed}" * (len(evaluation.settings["seeds"]) > 1)
    return f"{key.attack} on {key.victim}{through}, {key.budget}{seed}"


def _autoencoder(evaluation: Evaluation) -> AutoEncoder | None:
    """The one that the run's AdvPC used, if it can still be found; without one, the bundled."""
    settings = evaluation.settings.get("settings", {}).values()
    source = next((own["autoencoder"] for own in settings if own.get("gamma")), "autoencoder")
    # Only weights: a run folder may come from anyone, and a reference to code would be run.
    with suppress(InputError):
        if source in ("autoencoder", "autoencoder-defense") or source.endswith(".safetensors"):
            return (
                load_network(source, AutoEncoder, "an auto-encoder") if ":" not in source else None
            )
    return None
