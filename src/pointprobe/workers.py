"""One single-threaded worker a core. Work that a worker hands out runs in that worker."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

_is_worker = ContextVar("is_worker", default=False)


def worker_count() -> int:
    """How many workers this thread may use: PyTorch's thread count, which is 1 in a worker."""
    return torch.get_num_threads()


def is_worker() -> bool:
    """Whether this code may be running beside other workers'."""
    return _is_worker.get()


@contextmanager
def as_worker() -> Iterator[None]:
    token = _is_worker.set(True)
    try:
        yield
    finally:
        _is_worker.reset(token)


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    started = threading.Barrier(size)

    def start(_: int) -> None:
        torch.get_num_threads()  # Or a thread's first operation would reset the count.
        torch.set_num_threads(1)
        started.wait()

    pool = ThreadPoolExecutor(size, thread_name_prefix="pointprobe")
    list(pool.map(start, range(size)))
    torch.set_num_threads(size)  # The workers also changed the default for new threads.
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """``[function(item) for item in items]`` on the workers, in the caller's gradient mode."""
    return list(lazy_map(function, items))


def lazy_map(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """As ``parallel_map``, giving each result as soon as those before it have been taken."""
    if len(items) < 2 or worker_count() == 1:
        return map(function, items)
    with as_worker():
        context, gradients = copy_context(), torch.is_grad_enabled()

    def run(item: T) -> R:
        with torch.set_grad_enabled(gradients):
            return context.copy().run(function, item)

    return _pool(worker_count()).map(run, items)


def spans(count: int, longest: int) -> list[slice]:
    """Cut ``range(count)`` into near-equal slices of at most ``longest`` items."""
    parts = -(-count // max(longest, 1))
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def shares(count: int, shortest: int = 1) -> list[slice]:
    """Cut ``range(count)`` into a slice a worker, or fewer where they would be too short."""
    return spans(count, max(-(-count // worker_count()), shortest))
