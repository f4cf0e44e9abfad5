"""Recognising hand-written sampling, kNN and ball query by what they return, under any name."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from inspect import signature
from itertools import permutations, product
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import geometry
from ..randomness import Draws
from ..workers import is_worker
from .deferred import realised

Arguments = dict[str, Any]
_RECORDED_CALLS = 12
# The rest may be near-ties, which rounding decides.
_AGREEING_SHARE = 0.99


class Call(NamedTuple):
    arguments: Arguments
    random_state: Tensor
    indices: Tensor


class Guess(NamedTuple):
    """``search`` takes the arguments with these ``names``, and the ``others`` must not change."""

    kind: str
    search: Callable[..., Tensor | None]
    names: tuple[str, ...]
    others: Arguments
    dtype: torch.dtype

    def __call__(self, arguments: Arguments) -> Tensor | None:
        if any(arguments[name] != value for name, value in self.others.items()):
            return None
        given = [realised(arguments[name]) for name in self.names]
        if not all(_suits_search(x) for x in given if isinstance(x, Tensor)):
            return None
        indices = self.search(*given)
        return None if indices is None else indices.to(self.dtype)


def _suits_search(x: Tensor) -> bool:
    return x.ndim == 3 and (geometry.has_kernels(x) or geometry.has_gpu_kernels(x))


class Searches:
    """First ``recording`` sees the model's functions run; then ``replacing`` stands in for some."""

    def __init__(self) -> None:
        self.calls: dict[FunctionType, list[Call]] = defaultdict(list)
        self.guesses: dict[FunctionType, Guess] = {}

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(guess.kind for guess in self.guesses.values()))

    def without(self, kinds: list[str]) -> "Searches":
        fewer = Searches()
        fewer.guesses = {f: guess for f, guess in self.guesses.items() if guess.kind not in kinds}
        return fewer

    def recording(self, function: FunctionType, twin: FunctionType) -> Callable[..., Any]:
        @wraps(twin)
        def recorded(*arguments: Any, **keywords: Any) -> Any:
            state, found = torch.get_rng_state(), twin(*arguments, **keywords)
            is_index = isinstance(found, Tensor) and found.dtype in (torch.int64, torch.int32)
            if is_index and found.ndim in (2, 3) and len(self.calls[function]) < _RECORDED_CALLS:
                named = _by_name(twin, arguments, keywords)
                copies = {
                    k: v.detach().clone() if torch.is_tensor(v) else v for k, v in named.items()
                }
                self.calls[function].append(Call(copies, state, found.clone()))
            return found

        return recorded

    def recognise(self) -> None:
        for function, calls in self.calls.items():
            matches = (g for g in _guesses(calls[0]) if all(_agrees(g, call) for call in calls))
            if guess := next(matches, None):
                self.guesses[function] = guess
        self.calls.clear()

    def replacing(self, function: FunctionType, twin: FunctionType) -> Callable[..., Any]:
        if not (guess := self.guesses.get(function)):
            return twin

        def replaced(*arguments: Any, **keywords: Any) -> Any:
            with torch._C.DisableTorchFunction():
                indices = guess(_by_name(twin, arguments, keywords))
            return twin(*arguments, **keywords) if indices is None else indices

        return replaced


def _by_name(function: FunctionType, arguments: Any, keywords: Any) -> Arguments:
    bound = signature(function).bind(*arguments, **keywords)
    bound.apply_defaults()
    return {name: value for name, value in bound.arguments.items() if name != "self"}


def _agrees(guess: Guess, call: Call) -> bool:
    """Neighbours may come in any order, and the check of the whole model shows if that matters."""
    with suppress(ValueError, TypeError, RuntimeError), torch.random.fork_rng(devices=[]):
        torch.set_rng_state(call.random_state)
        ours, theirs = guess(call.arguments), call.indices
        if ours is None or ours.shape != theirs.shape:
            return False
        if ours.ndim == 2:  # After one near-tie, two samplings part ways.
            return torch.equal(ours[:, :8], theirs[:, :8])
        is_same = (ours.sort().values == theirs.sort().values).all(dim=2)
        return is_same.float().mean().item() >= _AGREEING_SHARE
    return False


def _guesses(call: Call) -> Iterator[Guess]:
    given = call.arguments
    clouds = [name for name, value in given.items() if isinstance(value, Tensor)]
    numbers = [name for name, value in given.items() if type(value) in (int, float)]
    if len(clouds) not in (1, 2):
        return
    for (kind, search, count), is_transposed in product(_SEARCHES, (False, True)):
        if (kind == "sampling") != (call.indices.ndim == 2):
            continue
        for own, sizes in product(permutations(clouds), permutations(numbers, count)):
            names = (*sizes, *own)
            others = {name: value for name, value in given.items() if name not in names}
            ours = _transposed(search) if is_transposed else search
            yield Guess(kind, ours, names, others, call.indices.dtype)


def _transposed(search: Callable[..., Tensor | None]) -> Callable[..., Tensor | None]:
    return lambda *given: search(*(x.mT if isinstance(x, Tensor) else x for x in given))


def _sampling(count: int, points: Tensor, start: Tensor | None = None) -> Tensor | None:
    return geometry.farthest_points(points, count, start) if count <= points.shape[1] else None


def _sampling_from_anywhere(count: int, points: Tensor) -> Tensor | None:
    if is_worker():  # Threads would draw from the shared generator in any order.
        return _sampling(count, points, Draws.by_content(0, points).integers(points.shape[1]))
    start = torch.randint(points.shape[1], (len(points),))
    return _sampling(count, points, start.to(points.device))


def _neighbours(extra: int, skipped: int) -> Callable[..., Tensor | None]:
    """Some functions add one to ``k``, for the point itself, and may then drop that point."""

    def search(k: int, points: Tensor, queries: Tensor | None = None) -> Tensor | None:
        if k + extra > points.shape[1]:
            return None
        return geometry.knn(points, k + extra, queries)[..., skipped:].contiguous()

    return search


def _balls(radius: float, k: int, points: Tensor, centres: Tensor) -> Tensor | None:
    if k > points.shape[1]:
        return None
    balls = geometry.ball_query(points, centres, radius, k)
    first = balls[..., :1]
    return torch.where(balls < 0, first, balls) if first.min() >= 0 else None


# With how many numbers each takes before its clouds.
_SEARCHES: list[tuple[str, Callable[..., Tensor | None], int]] = [
    ("sampling", _sampling, 1),
    ("sampling", _sampling_from_anywhere, 1),
    ("kNN", _neighbours(0, 0), 1),
    ("kNN", _neighbours(1, 0), 1),
    ("kNN", _neighbours(1, 1), 1),
    ("ball query", _balls, 2),
]
