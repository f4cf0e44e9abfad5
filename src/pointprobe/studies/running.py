"""Running an experiment in a folder, or only saying what that would take."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

import pandas as pd

from .evaluation import Evaluation
from .executors import connect, run_here, run_on_cluster
from .experiment import Experiment, Observer
from .grid import Judge, families
from .store import Store, earlier_run, opened


@contextmanager
def finished(
    experiment: Experiment,
    folder: Path | None,
    observer: Observer,
    *,
    scheduler: str | None = None,
    reuse: Sequence[Path] = (),
) -> Iterator[Evaluation]:
    """Do the missing jobs. The folder stays locked until the block ends."""
    with ExitStack() as stack:
        execute = (
            partial(run_on_cluster, stack.enter_context(connect(scheduler)))
            if scheduler
            else run_here
        )
        store = stack.enter_context(opened(folder, experiment.manifest, reuse))
        for line in experiment.manifest["notes"] + experiment.manifest["doubts"]:
            observer.note(line)
        for name in experiment.to_retrain():
            assert experiment.retraining and folder
            path = experiment.retraining.weights(experiment.bench, name, folder, observer.note)
            experiment.bench.hardened[name] = path
        observer.begin(sum(cost for _, cost in experiment.jobs(store, with_clouds=False)))
        for records in execute(experiment.bench, experiment.jobs(store), observer.advance):
            store.add(records)
        yield experiment.evaluation(store)


def outline(experiment: Experiment, folder: Path | None, reuse: Sequence[Path] = ()) -> str:
    """The grid, and about how long what is left of it would take on this machine."""
    earlier_run(folder, experiment.manifest)
    table = pd.DataFrame(
        {
            "victim": keys[0].victim,
            "attack": keys[0].attack,
            "through": keys[0].through,
            "seed": keys[0].seed,
            "budgets": " ".join(key.budget for key in keys),
            "judges": len(experiment.cells[keys[0]]),
        }
        for keys in families(experiment.cells)
    )
    costs = [cost for _, cost in experiment.jobs(Store(folder, reuse), with_clouds=False)]
    seconds = sum(costs)
    if costs and experiment.retraining:
        passes = experiment.retraining.passes()
        seconds += sum(
            passes * experiment.costs.gradient(Judge(n)) for n in experiment.to_retrain()
        )
    return (
        f"{table.to_string(index=False)}\n\n{len(experiment.cells)} sets of {len(experiment.data)} "
        f"clouds; {len(costs)} jobs to do, in about {timedelta(seconds=round(seconds))} here. "
        "Attacks stop early, so it may take half or twice that."
    )
