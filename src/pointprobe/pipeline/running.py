"""Running an experiment in a folder, or only saying what that would take."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import chain
from pathlib import Path

import pandas as pd
import torch

from .. import geometry
from ..attacks.core.judge import masking_doubt
from ..data import Dataset, load_data, save_set
from ..errors import InputError
from ..files import atomic
from ..wording import counted
from .corrupting import failed_clouds, failures
from .corruption_rates import corrupted_rows
from .executors import Finished, connect, run_here, run_on_cluster
from .experiment import Experiment, Observer
from .folders import DifferentStudy, check_extends, check_folder, continuing, locked, write_manifest
from .identity import note_use
from .manifest import Manifest, SetEntry
from .outcomes import Outcomes
from .planning import Planned, Planner
from .results import Results, Sets, rows_of
from .sources import Source
from .store import Store

Execute = Callable[[Iterable[Planned]], Finished]


@contextmanager
def finished(
    experiment: Experiment,
    folder: Path | None,
    observer: Observer,
    *,
    scheduler: str | None = None,
    reuse: Sequence[Path] = (),
) -> Iterator[Results]:
    """Make what is missing, and score everything. The folder stays locked until the block ends.

    A folder that holds something else raises ``DifferentStudy``, and is left as it was.
    """
    with ExitStack() as stack:
        execute: Execute = partial(run_here, experiment, folder, observer)
        if scheduler:
            client = stack.enter_context(connect(scheduler))
            execute = partial(run_on_cluster, client, experiment, observer)
        earlier = check_extends(experiment.manifest, folder)  # Before another's folder is locked.
        if folder:
            stack.enter_context(locked(folder))
            check_folder(folder)
            earlier = check_extends(experiment.manifest, folder)
        manifest, store = continuing(experiment.manifest, earlier), Store(folder, reuse)
        manifest.options = observer.options
        if folder in store.changed_files:
            raise DifferentStudy(folder, f"{store.changed_files[folder]} has changed")
        for line in manifest.notes + manifest.doubts:
            observer.note(line)
        if folder and not earlier:
            write_manifest(folder, manifest)
        for preparation in experiment.preparations:
            assert folder
            preparation.run(folder, observer)

        with _noting_use(experiment):
            planner = Planner(experiment.with_files_of(manifest), store)
            plans = chain(planner.stored(with_clouds=False), planner.missing(cautious=False))
            observer.begin(sum(planned.seconds for planned in plans))
            outcomes = _score_stored(planner, execute)
            store.adopt([experiment.name_of(entry) for entry in manifest.sets])
            if folder:
                for scratch in folder.rglob(".*.partial"):
                    scratch.unlink()
                write_manifest(folder, manifest)
            _make_missing(planner, execute, outcomes, observer)

        results = _results(manifest, outcomes, stop=experiment.check)
        sources = {entry.place: source for source in experiment.sources for entry in source.sets}
        readers = {
            entry: partial(
                _stored_set, store, experiment.name_of(entry), sources[entry.place], entry, manifest
            )
            for entry in manifest.sets
            if entry.file
        }
        if folder:
            for entry, read in readers.items():
                _save_set(read(), store.whole(experiment.name_of(entry)).weights, entry, folder)
            write_manifest(folder, manifest)
        pictured = failed_clouds(
            experiment.sources, failures(results.corrupted, manifest.victims[0]), experiment.scorer
        )
        predictions = {e.key: found for e in readers if (found := outcomes.predictions(e))}
        yield replace(
            results,
            sets=Sets(readers),
            folder=folder,
            corrupted_failures=pictured,
            predictions=predictions,
        )


def _results(manifest: Manifest, outcomes: Outcomes, *, stop: bool) -> Results:
    clouds = outcomes.table(manifest.adversarial_sets)
    corrupted = corrupted_rows(outcomes.table(manifest.corruption_sets))
    if manifest.audit and not manifest.segmentation:
        _review_searches(manifest, clouds)
    else:
        _review_gradients(manifest, clouds, stop=stop)
    return Results(manifest, clouds, Sets({}), None, corrupted)


def _results_so_far(manifest: Manifest, outcomes: Outcomes) -> Results:
    whole = list(filter(outcomes.is_whole, manifest.sets))
    return _results(manifest.model_copy(update={"sets": whole}, deep=True), outcomes, stop=False)


@contextmanager
def _noting_use(experiment: Experiment) -> Iterator[None]:
    try:
        yield
    finally:
        with suppress(Exception):  # A part that has just failed may well fail again.
            now = experiment.parts.records(experiment.sample.select(slice(1)))
            for kind, records in now._asdict().items():
                for name, record in records.items():
                    note_use(getattr(experiment.manifest, kind)[name], record)


def _score_stored(planner: Planner, execute: Execute) -> Outcomes:
    """Nothing of a run is reused once any of its clouds gets other logits than it did there."""
    outcomes, store = Outcomes(), planner.store
    for planned, done in execute(planner.stored()):
        part = planned.job.source
        if done.is_stale:
            runs = {store.run_of(span) for span in planned.spans}
            if store.folder in runs:
                raise DifferentStudy(
                    store.folder, f"{part.sets[0].evaluators[0].model} has changed (its outputs)"
                )
            for run in filter(None, runs):
                store.forget(run)
            return _score_stored(planner, execute)
        for entry, columns in zip(part.sets, done.columns, strict=True):
            outcomes.add(entry, part.first, columns)
    return outcomes


def _make_missing(
    planner: Planner, execute: Execute, outcomes: Outcomes, observer: Observer
) -> None:
    manifest = planner.experiment.manifest
    parts = [*manifest.models.values(), *manifest.attacks.values(), *manifest.defenses.values()]
    recorded = {found for record in parts for _, found in record.files}
    for planned, done in execute(planner.missing()):
        part = planned.job.source
        files = {path: found for path, found in done.files.items() if found not in recorded}
        if part.is_stored:
            planner.store.add(dict(zip(planned.spans, done.pieces, strict=True)), files)
        planner.note(planned, done.seconds)
        for entry, columns in zip(part.sets, done.columns, strict=True):
            outcomes.add(entry, part.first, columns)
        observer.figure(outcomes.so_far(part.sets[-1]))
        if all(map(outcomes.is_whole, [*part.sets, *manifest.corruption_sets])):
            observer.results(partial(_results_so_far, manifest, outcomes))


def _review_searches(manifest: Manifest, clouds: pd.DataFrame) -> None:
    """Behind a masked gradient, a cloud that fell might have fallen to far less."""
    if clouds.empty:
        return
    victim = manifest.victims[0]
    is_masked = clouds[clouds["victim"] == victim].groupby("cloud")["masked"].any()
    if doubt := masking_doubt(torch.tensor(is_masked.to_numpy(bool))):
        manifest.add_fault(f"{victim} {doubt}.")


def _review_gradients(manifest: Manifest, clouds: pd.DataFrame, *, stop: bool) -> None:
    """Masked gradients are a fault of the set-up, unless the suite got around them."""
    covered = {(e.opponent, e.budget) for e in manifest.sets if e.is_suite}
    reported = set()
    for entry in (e for e in manifest.sets if e.source == "attack" and e.opponent not in reported):
        rows = rows_of(clouds, entry, entry.opponent)
        is_hidden = torch.tensor((rows["masked"] & ~rows["success"]).to_numpy(bool))
        name = entry.victim + (f" behind {entry.through}" if entry.opponent.is_defended else "")
        if not (doubt := masking_doubt(is_hidden)):
            continue
        if entry.is_suite and stop:
            raise InputError(f"{name} {doubt} (--no-check reports the figure anyway)")
        if entry.is_suite:
            manifest.add_fault(f"{name} {doubt}.")
        elif (entry.opponent, entry.budget) in covered:
            continue
        else:
            manifest.add_fault(
                f"{name} masks its gradients at {int(is_hidden.sum())} of {len(rows)} clouds, so "
                f"{entry.attack} overstates its robustness. The attack standard gets around that."
            )
        reported.add(entry.opponent)


def _stored_set(
    store: Store, name: str, source: Source, entry: SetEntry, manifest: Manifest
) -> Dataset:
    victim = manifest.models.get(entry.victim)
    provenance = {
        **manifest.model_dump(mode="json", include={"versions", "data", "model_labelled"}),
        **entry.key._asdict(),
        "victim": victim.model_dump(mode="json") if victim else {"name": entry.victim},
        "settings": manifest.settings.get(entry.attack, {}),
    }
    return replace(source.as_set(geometry.stacked(store.whole(name).points)), provenance=provenance)


def _save_set(data: Dataset, weights: bytes | None, entry: SetEntry, folder: Path) -> None:
    """A file that holds these very clouds stays as it is. A damaged one is written again."""
    assert entry.file
    path = folder / entry.file
    if weights and not (own := folder / "weights" / f"{path.stem}.safetensors").exists():
        with atomic(own) as scratch:
            scratch.write_bytes(weights)
    with suppress(InputError):
        if load_data(path, normalise=False).digest() == data.digest():
            return
    path.unlink(missing_ok=True)
    save_set(data, path, original=False)


def outline(experiment: Experiment, folder: Path | None, reuse: Sequence[Path] = ()) -> str:
    """The sets, and about how long what is left of them would take on this machine."""
    check_extends(experiment.manifest, folder)
    sets = experiment.manifest.sets
    table = pd.DataFrame(
        {
            "victim": source.sets[0].victim,
            "attack": source.sets[0].attack,
            "class": source.sets[0].label,
            "through": source.sets[0].through,
            "seed": source.sets[0].seed,
            "budgets": " ".join(entry.budget for entry in source.sets),
            "evaluators": len(source.sets[0].evaluators),
        }
        for source in experiment.sources
    ).dropna(axis=1)
    planner = Planner(experiment, Store(folder, reuse))
    jobs = [planned.seconds for planned in planner.missing(cautious=False)]
    seconds = sum(jobs) + sum(planned.seconds for planned in planner.stored(with_clouds=False))
    if jobs:
        seconds += sum(own.seconds(experiment.costs) for own in experiment.preparations)
    size = counted(max(entry.clouds or 0 for entry in sets), "cloud")
    return (
        f"{table.to_string(index=False)}\n\n{counted(len(sets), 'set')} of {size}; "
        f"{counted(len(jobs), 'job')} to do, in about {timedelta(seconds=round(seconds))} here. "
        "Attacks stop early, so it may take half or twice that."
    )
