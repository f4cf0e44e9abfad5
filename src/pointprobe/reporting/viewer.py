"""The clouds that the page's 3D viewer shows."""

from base64 import b64encode
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..architectures.autoencoder import AutoEncoder
from ..data.drawing import thinned
from ..errors import InputError
from ..models.loading import load_network
from ..pipeline.manifest import NONE, SetKey
from ..pipeline.results import Results, rows_of
from .pictures import own_rows
from .tables import tested_on

# In the whole page, and in one set. With these the page stays under about 8 MB.
_EXAMPLES, _EXAMPLES_A_SET, _POINTS = 200, 12, 2048


def viewer_data(results: Results) -> dict[str, Any]:
    """The first cloud of each class in each set: none is chosen for its outcome."""
    keys = list(results.sets)[:_EXAMPLES]
    count = min(_EXAMPLES // max(len(keys), 1), _EXAMPLES_A_SET)
    rebuild = _autoencoder(results)
    clouds: dict[tuple[str, float], int] = {}

    def stored(cloud: Tensor) -> int:
        """Its place in the page's list of clouds, each int16 after a scale."""
        points = thinned(cloud.numpy(force=True), _POINTS)
        scale = max(float(np.abs(points).max()), 1e-6) / 32767
        text = b64encode((points / scale).round().astype("<i2").tobytes()).decode()
        return clouds.setdefault((text, scale), len(clouds))

    sets = []
    for key in keys:
        attacked, own = results.sets[key], own_rows(results, key)
        assert attacked.clean is not None
        rows = rows_of(results.clouds, results.sets.entries[key])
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
        sets.append({"title": _title(key, results), "examples": examples})
    return {"sets": sets, "clouds": list(clouds)}


def _title(key: SetKey, results: Results) -> str:
    through = "" if key.through == NONE else f" through {key.through}"
    seed = f", seed {key.seed}" if len(results.manifest.seeds) > 1 else ""
    return f"{key.attack} on {key.victim}{through}, {key.budget}{seed}"


def _autoencoder(results: Results) -> AutoEncoder | None:
    """The one that the run used, if it can still be found; without one, the bundled."""
    source = results.manifest.autoencoder or "autoencoder"
    if not results.manifest.autoencoder and results.clouds["rebuilt_prediction"].notna().any():
        return None
    # Only weights: a run folder may come from anyone, and a reference to code would be run.
    with suppress(InputError):
        if source in ("autoencoder", "autoencoder-defense") or source.endswith(".safetensors"):
            return (
                load_network(source, AutoEncoder, "an auto-encoder") if ":" not in source else None
            )
    return None
