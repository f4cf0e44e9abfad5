"""Where jobs run. Only the process that holds the run folder writes to it."""

import operator
import pickle
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from ..data import Dataset
from ..errors import InputError, describe
from ..models.devices import check_device
from .experiment import Experiment, Observer
from .identity import change_in, versions
from .jobs import Done, Job
from .manifest import Manifest
from .parts import Parts
from .planning import Planned
from .scorer import Measure, Scorer

Finished = Iterator[tuple[Planned, Done]]

# Jobs seed and restore the global generators, so a worker takes one at a time.
_one_at_a_time = threading.Lock()
# Jobs that the scheduler holds for each worker.
_IN_FLIGHT = 3


def run_here(
    experiment: Experiment, folder: Path | None, observer: Observer, jobs: Iterable[Planned]
) -> Finished:
    """One job after another, each on all of the cores."""
    with TemporaryDirectory() as scratch:
        for planned in jobs:
            told: list[float] = []

            def tell(share: float, seconds: float = planned.seconds, told: Any = told) -> None:
                told.append(0.9 * share * seconds)
                observer.advance(told[-1])

            done = planned.job.run(
                experiment.scorer, folder or Path(scratch), tell, observer.progress
            )
            observer.advance(planned.seconds - sum(told))
            yield planned, done


def connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask: pip install 'pointprobe[cluster]'") from None
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the scheduler {address}: {describe(error)}") from error


class _Order(NamedTuple):
    """What a worker needs in order to load the parts, and to check that they are the command's."""

    parts: Parts
    measures: dict[str, Measure]
    manifest: Manifest
    sample: Dataset
    # Differs between runs, so that a worker that outlives one loads everything again.
    token: str


def run_on_cluster(
    client: Any, experiment: Experiment, observer: Observer, jobs: Iterable[Planned]
) -> Finished:
    """The scheduler gives the jobs of a worker that dies to another."""
    import cloudpickle
    from distributed import as_completed

    def submit(function: Callable[..., Any], *arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.submit(function, *arguments, pure=False)

    measures, sample = dict(experiment.scorer.measures), experiment.sample.select(slice(1))
    order = _Order(experiment.parts, measures, experiment.manifest, sample, uuid.uuid4().hex)
    # A task and not scattered data, which would be lost with the worker that held it.
    packed, jobs = submit(partial(bytes, cloudpickle.dumps(order))), iter(jobs)
    running = as_completed(loop=client.loop)
    plans: dict[str, Planned] = {}

    def top_up() -> None:
        workers = sorted(client.nthreads())
        for planned in islice(jobs, max(_IN_FLIGHT * max(len(workers), 1) - len(plans), 0)):
            # As bytes that a worker unpacks, so that the scheduler needs no pointprobe.
            task = partial(_run_remotely, planned.job, versions(), Path.cwd(), workers)
            future = submit(
                operator.call, submit(partial(pickle.loads, cloudpickle.dumps(task))), packed
            )
            plans[future.key] = planned
            running.add(future)

    top_up()
    for future in running:
        planned = plans.pop(future.key)
        observer.advance(planned.seconds)
        yield planned, future.result()
        top_up()


def _choose_card(workers: list[str]) -> None:
    """The workers of one machine take its cards in turn."""
    from distributed import get_worker

    own = get_worker().address
    neighbours = [other for other in workers if other.rpartition(":")[0] == own.rpartition(":")[0]]
    if torch.cuda.device_count() > 1 and own in neighbours:
        torch.cuda.set_device(neighbours.index(own) % torch.cuda.device_count())


def _run_remotely(
    job: Job, theirs: dict[str, str], home: Path, workers: list[str], packed: bytes
) -> Done:
    for name, own in versions().items():
        # The CPU and CUDA builds of one release compute the same thing.
        if own.partition("+")[0] != theirs[name].partition("+")[0] and name not in (
            "numba",
            "numpy",
        ):
            raise InputError(f"a worker has {name} {own}, but this command has {theirs[name]}")
    _choose_card(workers)
    # A worker that shares no disk can still run what needs no file.
    with (
        _one_at_a_time,
        chdir(home if home.is_dir() else Path.cwd()),
        TemporaryDirectory() as scratch,
    ):
        return job.run(_loaded(packed), Path(scratch), lambda _: None, lambda *_: None)


@lru_cache(maxsize=1)
def _loaded(packed: bytes) -> Scorer:
    import cloudpickle

    order: _Order = cloudpickle.loads(
        packed
    )  # Sent by the study's client, as is all of Dask's code.
    check_device(order.parts.device)
    for kind, records in order.parts.records(order.sample)._asdict().items():
        for name, record in records.items():
            if change := change_in(getattr(order.manifest, kind)[name], record):
                raise InputError(
                    f"a worker's {name} is not this command's ({change}); "
                    "give it the same files, or restart it"
                )
    return Scorer(order.parts, order.measures)
