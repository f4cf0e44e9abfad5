"""Classifying the published sets of a corruption benchmark, as they are."""

from ..corruptions.published import PublishedSets
from ..pipeline.corrupting import PublishedSource, corruption_entry
from ..pipeline.experiment import Experiment
from ..pipeline.manifest import NONE, Evaluator
from ..pipeline.parts import Parts
from ..pipeline.reads import file_digest
from ..pipeline.scorer import Scorer
from .checks import Findings, check_model
from .grid import families


def published_experiment(parts: Parts, published: PublishedSets) -> Experiment:
    data, scorer, findings = published.clean(), Scorer(parts), Findings(stop=False)
    parts.load_for(data)
    for name in parts.models:
        check_model(name, scorer, data, 0, findings)
    findings.notes.append(f"The corrupted clouds are those of the files in {data.name}, as y up.")
    evaluators = [Evaluator(model, d) for model in parts.models for d in (NONE, *parts.defenses)]
    sets = [
        corruption_entry(name, severity, 0, evaluators).model_copy(update={"clouds": len(data)})
        for name, severity in published.files
    ]
    return Experiment.of(
        scorer,
        [PublishedSource(family, data, files=published.files) for family in families(sets)],
        data,
        False,
        kind="score",
        resumable=False,
        victims=list(parts.models),
        inputs={file.name: file_digest(file) for file in published.files.values()},
        **findings.fields(),
    )
