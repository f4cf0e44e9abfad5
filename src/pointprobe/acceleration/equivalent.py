"""Making the equivalent, and accepting it only if it agrees with the model and does less work."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from .. import geometry
from ..architectures.layers import has_hooks
from ..workers import as_worker
from .deferred import Identities, realised, through_mode
from .rewriting import Rewriting
from .searches import Searches
from .tally import Tally
from .trials import Logits, Model, Trials
from .twin import twin_of

# A forward pass that makes fewer items than this takes about a millisecond, and gains nothing.
_LEAST_ITEMS = 1e6
# With less work a call, threads would only wait for each other's Python.
_WORK_FOR_THREADS = 2000
# Items that all workers may hold in a forward pass, and that one should hold at most. The
# backward pass adds up to as many again.
_MOST_ITEMS, _ITEMS_A_WORKER, _LARGEST_BATCH = 2e8, 7e7, 8
# Rewriting keeps up to three further copies of the weights.
_MOST_WEIGHTS = 8e7
_MOST_EXEMPTIONS = 6
# A dear model gets fewer attempts, so that preparing it takes some seconds at most.
_WORK_OF_ALL_TRIALS = 10**9
# The share of a product's time that our kernels save, in float32 and in 16 bits.
_SAVED_BY_KERNELS, _SAVED_BY_ROUNDING = 0.1, 0.4


@dataclass(eq=False)
class Equivalent:
    """Is called as ``model`` is, and computes the same up to rounding. Its weights must be frozen.

    Attributes:
        rewrites: Whether layers and pools are rewritten.
        exempt: The name of a class of modules that runs as written.
        tolerates_rounding: Whether a search may run its products in 16 bits.
        thread_safe: Whether each core can take its own clouds.
        batch_points: How many points a core should be given at once.
        gain: How many times faster a pass was than the model's own, when they were compared.
    """

    model: Model
    searches: Searches
    rewrites: bool = True
    exempt: str | None = None
    tolerates_rounding: bool = False
    thread_safe: bool = False
    batch_points: int = 0
    gain: float = 1.0
    identities: Identities = field(default_factory=Identities)

    def __post_init__(self) -> None:
        self._own = threading.local()

    def __call__(self, *arguments: Any) -> Any:
        own = self._own
        if not hasattr(own, "twin"):  # One a thread, since a model may keep things on itself.
            own.twin = self._twin()
        own.mode = Rewriting(self.identities)
        if not self.rewrites:
            return own.twin(*arguments)
        with own.mode:
            output = own.twin(*arguments)
        return realised(output)

    def _twin(self) -> Model:
        def enter(_: nn.Module, arguments: Any) -> Any:
            self._own.mode.exemptions += 1
            return through_mode(arguments)

        def leave(*_: Any) -> None:
            self._own.mode.exemptions -= 1

        twin, modules = twin_of(self.model, self.searches.replacing)
        for module in modules:
            if type(module).__name__ == self.exempt:
                module.register_forward_pre_hook(enter)
                module.register_forward_hook(leave)
        return twin

    def renewed(self) -> "Equivalent":
        """Another that has kept nothing of the weights, for when they have changed."""
        return replace(self, identities=Identities())

    def describe(self) -> str:
        """What was changed, and what that gained."""
        kinds = self.searches.kinds
        changes = ["its layers and pools rewritten"] * self.rewrites
        changes += [f"{self.exempt} left as written"] * bool(self.exempt)
        changes += [f"our own {' and '.join(kinds)}"] * bool(kinds)
        changes += ["products in 16 bits"] * self.tolerates_rounding
        changes += ["each core on its own clouds"] * self.thread_safe
        return f"about {self.gain:.1f} times as fast a pass, with {', '.join(changes)}"


def faster_equivalent(model: Model, logits: Logits, clouds: Tensor) -> Equivalent | None:
    """None if nothing faster agrees with ``model``.

    No clock decides anything, so the same call always gives the same answer.

    Args:
        model: In eval mode, with frozen weights. It is not changed.
        logits: How it is called.
        clouds: A few of the user's [B, N, C], on which the two are compared.
    """
    searches, trials = Searches(), Trials(model, logits, clouds)
    try:
        twin, modules = twin_of(model, searches.recording)
        if any(has_hooks(m) or isinstance(m, torch.jit.ScriptModule) for m in modules):
            return None
        if trials.tally(twin, keeps_graph=False).items < _LEAST_ITEMS:
            return None
        before = trials.tally(twin)
        searches.recognise()
        trials.begin(batch=2 if 2 * before.peak < _MOST_ITEMS else 1)
    except Exception:  # A model may refuse to be copied, or differentiated, in any way.
        return None
    rewritten = islice(_rewritten(model, searches, modules), _WORK_OF_ALL_TRIALS // before.work + 1)
    for candidates in (rewritten, _as_written(model, searches)):
        with suppress(Exception), geometry.low_precision(False):
            agreeing = next(filter(trials.passes, candidates), None)
            if agreeing and (faster := _if_faster(agreeing, trials, before)):
                return faster
    return None


def _rewritten(model: Model, searches: Searches, modules: list[nn.Module]) -> Iterator[Equivalent]:
    """With every change, and then each sparing another part."""
    weights = {id(w): w.numel() for module in modules for w in module.parameters(recurse=False)}
    if sum(weights.values()) > _MOST_WEIGHTS:
        return
    yield (whole := Equivalent(model, searches))
    kinds = sorted(searches.kinds, key=lambda kind: kind != "kNN")  # It has most near-ties.
    for spared in range(1, len(kinds) + 1):
        yield replace(whole, searches=searches.without(kinds[:spared]))
    sizes: Counter[str] = Counter()
    for module in modules[1:]:
        if not type(module).__mro__[-3].__module__.startswith("torch."):
            sizes[type(module).__name__] += len(list(module.modules()))
    for name in sorted(sizes, key=sizes.__getitem__)[:_MOST_EXEMPTIONS]:
        yield replace(whole, exempt=name)


def _as_written(model: Model, searches: Searches) -> Iterator[Equivalent]:
    """With our searches, and then with nothing but the threads."""
    if searches.guesses:
        yield Equivalent(model, searches, rewrites=False)
    yield Equivalent(model, Searches(), rewrites=False)


def _if_faster(equivalent: Equivalent, trials: Trials, before: Tally) -> Equivalent | None:
    with as_worker():
        after = trials.tally(equivalent)
    if equivalent.rewrites and geometry.HAS_PAIRS and geometry.has_kernels(trials.clouds):
        equivalent.tolerates_rounding = trials.tolerates_rounding(equivalent)
    saved = _SAVED_BY_ROUNDING if equivalent.tolerates_rounding else _SAVED_BY_KERNELS
    rewritten_products = before.products - after.products  # A tally does not see our kernels.
    if after.work + (1 - saved) * rewritten_products > before.work:
        return None
    workers = geometry.worker_count()
    equivalent.thread_safe = (
        trials.clouds.is_cpu
        and not after.has_drawn
        and after.items > _WORK_FOR_THREADS * after.calls
        and workers * after.peak <= _MOST_ITEMS + before.peak
    )
    batch = min(_ITEMS_A_WORKER, _MOST_ITEMS / workers) // after.peak
    batch = min(max(batch, 1), _LARGEST_BATCH if trials.batch > 1 else 1)
    equivalent.batch_points = int(batch) * trials.clouds.shape[1]
    workers = workers if equivalent.thread_safe else 1
    with geometry.low_precision(equivalent.tolerates_rounding):
        equivalent.gain = trials.gain(equivalent, workers, int(batch))
    return equivalent
