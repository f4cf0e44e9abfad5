"""Where jobs run. Only the process that holds the run folder writes to it."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from ..errors import InputError, describe
from .bench import Bench
from .jobs import Job, Record

# A job, and its estimated seconds.
Costed = tuple[Job, float]
Advance = Callable[[float], None]

# Jobs seed and restore the global generators, so a worker takes one at a time.
_one_at_a_time = threading.Lock()
# Jobs that the scheduler holds at once.
_IN_FLIGHT = 1000


def run_here(bench: Bench, jobs: Iterable[Costed], advance: Advance) -> Iterator[dict[str, Record]]:
    """One job after another, each on all of the cores."""
    for job, cost in jobs:
        told: list[float] = []

        def tell(share: float, cost: float = cost, told: list[float] = told) -> None:
            told.append(0.9 * share * cost)
            advance(told[-1])

        yield job.run(bench, tell)
        advance(cost - sum(told))


def connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask: pip install 'pointprobe[cluster]'") from None
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the scheduler {address}: {describe(error)}") from error


def run_on_cluster(
    client: Any, bench: Bench, jobs: Iterable[Costed], advance: Advance
) -> Iterator[dict[str, Record]]:
    """The scheduler gives the jobs of a worker that dies to another."""
    import cloudpickle
    from distributed import as_completed

    def submit(function: Callable[..., Any], *arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.submit(function, *arguments, pure=False)

    # A task and not scattered data, which would be lost with the worker that held it.
    packed, jobs = submit(partial(bytes, cloudpickle.dumps(bench))), iter(jobs)
    running = as_completed(loop=client.loop)
    costs: dict[str, float] = {}

    def top_up() -> None:
        for job, cost in islice(jobs, _IN_FLIGHT - len(costs)):
            future = submit(partial(_run_remotely, job), packed)
            costs[future.key] = cost
            running.add(future)

    top_up()
    for future in running:
        yield future.result()
        advance(costs.pop(future.key))
        top_up()


@lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> Bench:
    import cloudpickle

    return cloudpickle.loads(packed)  # Sent by the study's own client, as is all of Dask's code.


def _run_remotely(job: Job, packed: bytes) -> dict[str, Record]:
    with _one_at_a_time:
        return job.run(_unpacked(packed), lambda _: None)
