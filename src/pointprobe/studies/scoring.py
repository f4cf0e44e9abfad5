"""Classifying clouds that were attacked before, by pointprobe or by another tool."""

import pandas as pd
import torch

from ..attacks import ATTACKS, Attack
from ..attacks.core.judge import distances
from ..data import Dataset
from ..errors import InputError
from .bench import Bench
from .checks import check_model
from .evaluation import Evaluation
from .grid import Judge, SetKey
from .identity import data_record, model_record, versions
from .manifest import FORMAT_VERSION
from .outcomes import outcomes


@torch.inference_mode(False)
def score_set(bench: Bench, data: Dataset) -> Evaluation:
    if data.labels is None:
        raise InputError(
            f"{data.name} has no labels, so nothing counts as a success; give --labels"
        )
    provenance = data.provenance or {}
    key = SetKey(
        provenance.get("attack", data.name),
        provenance.get("budget", "unknown"),
        provenance.get("through", "none"),
        provenance.get("victim", {}).get("name", "unknown"),
        provenance.get("seed", 0),
    )
    kept, clean = provenance.get("settings", {}).get("keep"), data.clean
    clouds = {"prediction": data.points} | ({} if clean is None else {"clean": clean})
    kind = ATTACKS.get(key.attack.partition(",")[0])
    paired = (kind or Attack).keeps_order
    measures = {} if clean is None else distances(clean, data.points, paired=paired)
    if clean is not None and (kind or not measures["l2"].isnan().any()):
        clouds["noise"] = (kind or Attack)().controls(clean, data.points, key.seed)

    notes, doubts, tables = [], [], []
    for model in bench.models:
        for defense in ("none", *bench.defenses):
            with bench.judge(Judge(model, defense), data, key.seed) as judge:
                # Without clean clouds, low accuracy may be the attack's doing.
                if clean is not None and defense == "none":
                    doubts += check_model(judge, data, stop=False)
                verdicts = {name: judge.victim.predict(points) for name, points in clouds.items()}
                tables.append(outcomes(key, kept, judge, defense, data, verdicts, measures))
    if provenance.get("model_labelled"):
        notes.append("The set is model-labelled, by its victim.")
    if clean is None:
        up = data.frame.up if data.frame else "z"
        notes.append(
            f"{data.name} has no clean clouds to check the set-up on; it was read as {up} up."
        )
    settings = {
        "format_version": FORMAT_VERSION,
        "versions": versions(),
        "resumable": False,
        "scored": True,
        "data": data_record(data),
        "victims": [key.victim],
        "seeds": [key.seed],
        "models": {name: model_record(name, bench.adapter(name)) for name in bench.models},
        "provenance": provenance,
        "sets": [],
        "notes": notes,
        "doubts": doubts,
    }
    return Evaluation(settings, pd.concat(tables, ignore_index=True))
