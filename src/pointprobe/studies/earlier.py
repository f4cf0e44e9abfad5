"""Asking again for a finished run that another release made."""

from ..data import Dataset
from ..data.frames import Frame
from ..pipeline.experiment import Experiment
from ..pipeline.folders import changed_outputs, missing_results
from ..pipeline.manifest import PartRecord
from ..pipeline.results import Results, rows_of


def is_same_run(experiment: Experiment, earlier: Results) -> bool:
    """Whether ``earlier`` holds just what is asked for, and today's models confirm every verdict.

    Another release's record of the user's own code proves nothing, so all parts must be built in.
    The suite and AdvPC+, which rests on its guide's weights, differ from one release to the next.
    """
    new, old = experiment.manifest, earlier.manifest
    if not old.resumable or old.kind != "attack" or any(entry.is_suite for entry in new.sets):
        return False
    if new.segmentation or any("guide" in settings for settings in new.settings.values()):
        return False
    if (old.data.sha256, old.data.goals_sha256) != (new.data.sha256, new.data.goals_sha256):
        return False
    if missing_results(new, old) or missing_results(old, new) or len(earlier.sets) < len(new.sets):
        return False
    pairs = [(old.models.get(name), record) for name, record in new.models.items()]
    pairs += [(old.defenses.get(name), record) for name, record in new.defenses.items()]
    if not all(map(_is_same_part, *zip(*pairs, strict=True))) or changed_outputs(new, old):
        return False
    if not all(record.is_built_in for record in new.attacks.values()):
        return False
    asked = experiment.sources[0].data
    for key, entry in earlier.sets.entries.items():
        stored = earlier.sets[key]
        if stored.ids != asked.ids or not _has_same_units(stored, asked):
            return False
        for evaluator in entry.evaluators:
            names = experiment.scorer.renumbered(evaluator.model, asked).class_names
            found = experiment.scorer.logits(evaluator, stored, entry.seed).argmax(dim=1).tolist()
            then = rows_of(earlier.clouds, entry, evaluator)["prediction"].tolist()
            if [names[n] for n in found] != then:
                return False
    return True


def _is_same_part(old: PartRecord | None, new: PartRecord) -> bool:
    if old is None or not new.is_built_in or new.arguments != old.arguments:
        return False
    interface = (old.interface or {}).items() <= (new.interface or {}).items()
    return interface and old.weights_sha256 == new.weights_sha256


def _has_same_units(stored: Dataset, asked: Dataset) -> bool:
    then, now = (data.frame or Frame.identity(len(data)) for data in (stored, asked))
    return (
        then.up == now.up
        and (then.centres == now.centres).all()
        and (then.scales == now.scales).all()
    )
