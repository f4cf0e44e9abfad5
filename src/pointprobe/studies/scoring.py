"""Classifying clouds that were attacked before, by pointprobe or by another tool."""

from dataclasses import dataclass, replace

from ..attacks import ATTACKS, Attack
from ..data import Dataset
from ..errors import InputError
from ..pipeline.experiment import Experiment
from ..pipeline.manifest import NONE, Evaluator, SetEntry
from ..pipeline.measures import Measures, named_measures, try_out
from ..pipeline.parts import Parts
from ..pipeline.scorer import Scorer
from ..pipeline.sources import Source
from .checks import Findings, check_model


@dataclass(frozen=True, eq=False)
class SavedSet(Source):
    def method(self, parts: Parts) -> Attack | None:
        kind = ATTACKS.get(self.sets[0].attack.partition(",")[0])
        return kind() if kind else None


def scoring_experiment(parts: Parts, data: Dataset, measures: Measures = ()) -> Experiment:
    parts.load_for(data, takes_segmenters=True)
    if not parts.segments:
        data = data.without_point_labels()
    elif "attack" not in (data.provenance or {}):  # Nothing says which clean point is which.
        data = replace(data, clean=None, clean_features=None)
    if (data.point_labels if parts.segments else data.labels) is None:
        raise InputError(
            f"{data.name} has no labels, so nothing counts as a success; give --labels"
        )
    columns = named_measures(measures)
    try_out(columns, data, has_clean=data.clean is not None)
    provenance, scorer = data.provenance or {}, Scorer(parts, columns)
    findings = Findings(stop=False)
    entry = SetEntry(
        attack=provenance.get("attack", data.name),
        budget=provenance.get("budget", "unknown"),
        through=provenance.get("through", NONE),
        victim=provenance.get("victim", {}).get("name", "unknown"),
        seed=provenance.get("seed", 0),
        source="given",
        evaluators=tuple(Evaluator(m, d) for m in parts.models for d in (NONE, *parts.defenses)),
        clouds=len(data),
        kept=provenance.get("settings", {}).get("keep"),
    )
    source = SavedSet((entry,), data)
    for name in parts.models:
        scorer.renumbered(name, data)
        if data.clean is not None:  # Without them, low accuracy may be the attack's doing.
            check_model(name, scorer, source.as_set(data.clean), entry.seed, findings)
    if provenance.get("model_labelled"):
        findings.notes.append("The set is model-labelled, by its victim.")
    if data.clean is None:
        up = data.frame.up if data.frame else "z"
        findings.notes.append(
            f"{data.name} has no clean clouds to check the set-up on; it was read as {up} up."
        )
    known = {"kind": "score", "resumable": False, "provenance": provenance, **findings.fields()}
    return Experiment.of(
        scorer, [source], data, False, victims=[entry.victim], measures=list(columns), **known
    )
