"""Finding out, by calling it, what a model takes and returns."""

import inspect
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ..data.shapes import probe_clouds
from ..errors import InputError, describe
from .adapter import Adapter, Interface, Layout, Model
from .borrowing import frozen, seeded
from .network import DESIGN_POINTS, Network

_LAYOUTS: dict[Layout, str] = {
    "bnc": "[B, N, {}]",
    "bcn": "[B, {}, N]",
    "pyg": "(pos [B·N, {}], batch)",
    "pyg-data": "a PyTorch Geometric batch with {} channels",
}
_SCORE_NAMES = ("logits", "log_probs", "probs", "probabilities", "scores", "pred", "out", "output")


def adapt(model: Model, *, probe_points: int = DESIGN_POINTS, **interface: Any) -> Adapter:
    """Wrap any classifier so that it maps z-up clouds [B, N, 3] to logits.

    ``interface`` gives fields of ``Interface``: what a probe cannot find (``up``,
    ``normalisation``, ``class_names``), or what it should not try to. The probe's clouds have
    ``probe_points`` points.
    """
    if not callable(model):
        raise InputError(f"a model is a module or a callable, not {type(model).__name__}")
    if isinstance(model, Adapter):
        return Adapter(model.model, model.interface.changed(**interface))
    if isinstance(model, Network):
        known: dict[str, Any] = {
            "layout": "bnc",
            "normals": model.channels == 6,
            "points": model.card.points if model.card else DESIGN_POINTS,
            "batch_size": 0,
            "output": "logits",
            "class_names": model.card.class_names if model.card else None,
        }
        return Adapter(model, Interface(**known | interface))

    points = interface.get("points") or probe_points
    failures: dict[str, str] = {}
    for candidate in _candidates(model, Interface(**interface)):
        adapter = Adapter(model, candidate)
        clouds = probe_clouds(candidate.batch_size or 2, points).to(adapter.device)
        try:
            with frozen(model), seeded(0), torch.no_grad():
                adapter.interface = _with_output(candidate, adapter.call(clouds), len(clouds))
                return _able_to_take_one(adapter, clouds)
        except Exception as error:
            reason = str(error) if isinstance(error, InputError) else describe(error)
            failures.setdefault(reason, _input_of(candidate))
    tried = "; ".join(f"given {form}: {reason}" for reason, form in list(failures.items())[:2])
    raise InputError(f"the model accepts no known input of {points} points a cloud; {tried}")


def _able_to_take_one(adapter: Adapter, clouds: Tensor) -> Adapter:
    """A model whose ``squeeze()`` swallows a batch of one is always given pairs."""
    try:
        adapter(clouds[:1])
    except Exception:
        adapter.interface = adapter.interface.changed(batch_size=len(clouds))
    return adapter


def describe_interface(interface: Interface) -> str:
    where = "" if interface.output_key is None else f" as item {interface.output_key!r}"
    normals = ", with normals estimated from the points" * bool(interface.normals)
    return (
        f"takes {_input_of(interface)}{normals} ({interface.up} up, {interface.normalisation} "
        f"normalisation) and returns {interface.output}{where}"
    )


def _input_of(interface: Interface) -> str:
    return _LAYOUTS[interface.layout or "bnc"].format(6 if interface.normals else 3)


def _candidates(model: Model, given: Interface) -> Iterator[Interface]:
    layouts = [name for name in _LAYOUTS if name != "pyg-data" or find_spec("torch_geometric")]
    if _wants_batch_vector(model):  # It may run without one, and pool all clouds into one.
        layouts.sort(key=lambda name: name != "pyg")
    for batch_size, normals, layout in product(
        (0, 1) if given.batch_size is None else [given.batch_size],
        (False, True) if given.normals is None else [given.normals],
        layouts if given.layout is None else [given.layout],
    ):
        yield given.changed(layout=layout, normals=normals, batch_size=batch_size)


def _wants_batch_vector(model: Model) -> bool:
    try:
        return list(inspect.signature(getattr(model, "forward", model)).parameters)[1:2] == [
            "batch"
        ]
    except (ValueError, TypeError):  # Compiled code has no signature.
        return False


def _with_output(interface: Interface, output: Any, count: int) -> Interface:
    """Find the class scores in a model's output, and tell probabilities from logits."""
    items: dict[Any, Any] = {None: output}
    if isinstance(output, Mapping):
        items = dict(output)
    elif isinstance(output, tuple | list):
        items = dict(enumerate(output))
    scores = {
        key: value.reshape(count, -1)
        for key, value in items.items()
        if interface.output_key in (None, key) and _could_be_scores(value, count)
    }
    if not scores:
        found = {
            k: list(v.shape) if isinstance(v, Tensor) else type(v).__name__
            for k, v in items.items()
        }
        raise InputError(f"it returned {found.get(None, found)}, not class scores [{count}, K]")
    # Features are wider than the scores made from them.
    key = min(scores, key=lambda key: (key not in _SCORE_NAMES, scores[key].shape[1]))
    values = scores[key].float()
    add_to_one = bool((values >= 0).all() and ((values.sum(dim=1) - 1).abs() < 0.01).all())
    kind = interface.output or ("probabilities" if add_to_one else "logits")
    return interface.changed(output_key=key, output=kind)


def _could_be_scores(value: Any, count: int) -> bool:
    if not isinstance(value, Tensor) or not value.is_floating_point():
        return False
    sizes = [size for size in value.shape if size != 1]
    return len(sizes) == 1 if count == 1 else len(sizes) == 2 and sizes[0] == count
