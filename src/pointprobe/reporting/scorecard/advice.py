"""The commands to try next."""

import shlex
from typing import NamedTuple

import pandas as pd

from ...architectures.registry import CLASSIFIERS
from ...pipeline.manifest import Manifest
from ...pipeline.mious import metric_of

# A threat is worth acting on once it costs this share of the clean accuracy.
_HARM = 0.1
# If so few added points break half of the clouds, the architecture is the likely limit.
_FEW_POINTS = 5
_DATA_OPTIONS = ("--data", "--points", "--up", "--labels", "--class", "--features")


class Advice(NamedTuple):
    reason: str
    command: str


def advice(manifest: Manifest, rows: pd.DataFrame) -> list[Advice]:
    """``rows`` are the scorecard's, for the first victim."""
    options = manifest.options
    if options is None:
        options = [("--model", "MODEL"), ("--data", "DATA")]
    set_up = [word for option in options for word in option]
    if manifest.faults:
        return [Advice("Mend the set-up as the doubts say, then:", _command("audit", *set_up))]
    if manifest.audit is None:
        reason = "For everyday damage, and the smallest attack that breaks each cloud:"
        if manifest.segmentation:
            reason = "For everyday damage, and attacks of several sizes:"
        return [Advice(reason, _command("audit", *set_up))]

    rows = rows.set_index("threat")
    is_harmed = rows[metric_of(rows)] < (1 - _HARM) * rows[metric_of(rows)]["clean"]
    found = []
    if is_harmed.get("stray", False):
        trial = ["--corruption", "add-global", "--attack", "standard", "--defense", "sor"]
        found.append(
            Advice(
                "See whether an outlier filter (sor) mends stray points, and withstands attack:",
                _command("evaluate", *set_up, "--limit", str(manifest.data.clouds), *trial),
            )
        )
    if is_harmed[rows["kind"] == "attack"].any():
        found.append(Advice("Train it on attacked clouds, and audit that:", _hardening(options)))
    if "added" in rows.index and rows["median"]["added"] <= _FEW_POINTS:
        data = [option for option in options if option[0] in _DATA_OPTIONS]
        reason = "A few points decide it, as in a max-pool. Train a design that sums over them all:"
        found.append(Advice(reason, _training(["robust"], data, "robust")))
    reason = "Look for weaker spots with a larger budget and the standard suite of attacks:"
    return found or [Advice(reason, _command("evaluate", *set_up, "--budget", "linf=0.08"))]


def _hardening(options: list[tuple[str, ...]]) -> str:
    model = next((option[1] for option in options if option[0] == "--model"), "pointnet")
    architecture = model.removesuffix("-robust")
    start = [architecture, "--start", model] if architecture in CLASSIFIERS else [model]
    others = [o for o in options if o[0] not in ("--model", "--split", "--unit")]
    return _training(start, [*others, ("--adversarial", "online")], "hardened")


def _training(start: list[str], options: list[tuple[str, ...]], stem: str) -> str:
    if all(option[0] != "--data" for option in options):
        options = [("--data", "shapes"), *options]
    words = (word for option in options for word in option)
    return _command("train", *start, *words, "--out", f"{stem}.safetensors")


def _command(*words: str) -> str:
    return shlex.join(["pointprobe", *words])
