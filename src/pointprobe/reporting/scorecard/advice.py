"""The commands to try next."""

import shlex
from typing import NamedTuple

import pandas as pd

from ...architectures.registry import CLASSIFIERS
from ...pipeline.manifest import Manifest

# A threat is worth acting on once it costs this share of the clean accuracy.
_HARM = 0.1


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
        return [Advice(reason, _command("audit", *set_up))]

    accuracy = rows.set_index("threat")["accuracy"]
    is_harmed = accuracy < (1 - _HARM) * accuracy["clean"]
    found = []
    if is_harmed.get("stray", False):
        trial = ["--corruption", "add-global", "--attack", "standard", "--defense", "sor"]
        found.append(
            Advice(
                "See whether an outlier filter (sor) mends stray points, and how it fares under attack:",
                _command("evaluate", *set_up, "--limit", str(manifest.data.clouds), *trial),
            )
        )
    if is_harmed.get("linf", False):
        reason = "Train it on attacked clouds, which helps against small moves, and audit that:"
        found.append(Advice(reason, _training(options)))
    reason = "Look for weaker spots with a larger budget and the standard suite of attacks:"
    return found or [Advice(reason, _command("evaluate", *set_up, "--budget", "linf=0.08"))]


def _training(options: list[tuple[str, ...]]) -> str:
    model = next((option[1] for option in options if option[0] == "--model"), "pointnet")
    others = [o for o in options if o[0] not in ("--model", "--split", "--unit")]
    if all(option[0] != "--data" for option in others):
        others.append(("--data", "shapes"))
    architecture = model.removesuffix("-robust")
    start = [architecture, "--start", model] if architecture in CLASSIFIERS else [model]
    hardening = ["--adversarial", "online", "--out", "robust.safetensors"]
    return _command("train", *start, *(word for option in others for word in option), *hardening)


def _command(*words: str) -> str:
    return shlex.join(["pointprobe", *words])
