"""Finding out, by calling it, what a model takes and returns."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ..architectures.network import DESIGN_POINTS
from ..data.shapes import probe_clouds
from ..errors import InputError
from ..randomness import seeded
from ..user_code.failures import explain
from .classifier import Classifier
from .interface import (
    ALL_FEATURES,
    Interface,
    Layout,
    Model,
    first_parameter,
    logits_of,
    raw_output,
)
from .modes import frozen

_LAYOUTS: dict[Layout, str] = {
    "bnc": "[B, N, {}]",
    "bcn": "[B, {}, N]",
    "pyg": "(pos [B·N, {}], batch)",
    "pyg-data": "a PyTorch Geometric batch with {} channels",
}
# Bare, with normals or colours, with intensity, and the usual mixtures of those.
_CHANNELS = (3, 6, 4, 7, 9, 5, 8, 10)
_SCORE_NAMES = ("logits", "log_probs", "probs", "probabilities", "scores", "pred", "out", "output")
# A logit leaves [0, 1] on a shape at one of these sizes, where a probability cannot.
_SCALES = (1, 0.01, 0.3, -1, 3, -30, 30)
# ShapeNet-Part's number of categories, and the most that are tried.
_USUAL_CATEGORIES, _MOST_CATEGORIES = 16, 64
# Beside scores for each point, so many values a cloud are features, and no scores.
_WIDE = 256
_ARGUMENT_MISSING = re.compile("missing 1 required positional argument|missing value for argument")


def adapt(model: Model, *, probe_points: int = DESIGN_POINTS, **interface: Any) -> Classifier:
    """Wrap any classifier so that it maps z-up clouds [B, N, 3] to logits [B, K].

    The model is called on built-in shapes to find what it takes and returns. A segmenter,
    which scores each point, comes to give [B, N, K].

    Args:
        model: A module or a function. It is not changed.
        probe_points: How many points those shapes have.
        **interface: What a probe cannot find (``up``, ``normalisation``, ``class_names``,
            ``features``), or what it should not try to (``layout``, ``channels``, ``normals``,
            ``points``, ``batch_size``, ``output``, ``output_key``, and for a segmenter
            ``point_scores``, ``category``, ``categories``). With ``accelerate=False``,
            attacks search on the model as written, and not on a faster equivalent.

    Example:
        >>> import pointprobe as pp, torch
        >>> layers = torch.nn.Conv1d(3, 5, 1), torch.nn.AdaptiveMaxPool1d(1)
        >>> pp.adapt(torch.nn.Sequential(*layers), up="y").interface.layout
        'bcn'
    """
    if not callable(model):
        raise InputError(f"a model is a module or a callable, not {type(model).__name__}")
    if isinstance(model, Classifier):
        return model.changed(interface=model.interface.changed(**interface))
    if declared := getattr(model, "declared_interface", None):
        trained_on: frozenset[str] = getattr(model, "trained_on", frozenset())
        return Classifier(model, Interface(**declared | interface), trained_on=trained_on)

    points = interface.get("points") or probe_points
    failures: dict[str, str] = {}
    candidates = list(_candidates(model, Interface(**interface)))

    def attempt(probe: Any, candidate: Interface) -> Classifier:
        clouds = probe_clouds(candidate.batch_size or 2, points).to(first_parameter(model).device)
        with frozen(model), seeded(0), torch.no_grad():
            return probe(model, candidate, with_stand_in_features(clouds, candidate))

    wanting = []
    for candidate in candidates:
        try:
            return attempt(_probed, candidate)
        except Exception as error:
            if isinstance(error, ImportError) and not failures:  # No other input would help.
                raise InputError(f"calling the model failed: {explain(error)}") from error
            failures.setdefault(explain(error), _input_of(candidate))
            if candidate.category is None and _ARGUMENT_MISSING.search(str(error)):
                wanting.append(candidate)
    for candidate in wanting:
        if found := _with_category(partial(attempt, _probed), candidate):
            return found
    # A single score is the last resort, since a wrong layout can give one too.
    for candidate in candidates:
        with suppress(Exception):
            return attempt(_probed_for_one_score, candidate)
    tried = "; ".join(f"given {form}: {reason}" for reason, form in list(failures.items())[:2])
    raise InputError(f"the model accepts no known input of {points} points a cloud; {tried}")


def as_classifier(model: Model, points: int) -> Classifier:
    """As ``adapt``, for a model that is about to be tested on clouds of this many points."""
    classifier = adapt(model, probe_points=points)
    if not getattr(classifier.model, "classifies", True):
        raise InputError("an auto-encoder, an upsampler or a critic is not a classifier")
    return classifier


def with_stand_in_features(clouds: Tensor, interface: Interface) -> Tensor:
    """For probes, which have no data."""
    channels = interface.channels or 3
    return torch.cat([clouds, clouds.abs().repeat(1, 1, channels)[..., : channels - 3]], dim=2)


def _with_category(
    attempt: Callable[[Interface], Classifier], candidate: Interface
) -> Classifier | None:
    """For a segmenter that wants a further argument."""
    usual = [_USUAL_CATEGORIES, _USUAL_CATEGORIES + 1, None]
    others = sorted(range(1, _MOST_CATEGORIES + 1), key=lambda n: abs(n - _USUAL_CATEGORIES))
    errors: list[str] = []
    for count in dict.fromkeys([*usual, *others]):
        if len(errors) == len(usual) and errors[0] == errors[1]:
            break  # The length of the one-hot vector is not what it objects to.
        form = "one-hot" if count else "number"
        try:
            if (found := attempt(candidate.changed(category=form, categories=count))).segments:
                return found
            return None
        except Exception as error:
            errors.append(str(error))
    return None


def _probed(model: Model, candidate: Interface, clouds: Tensor) -> Classifier:
    output = raw_output(model, candidate, clouds)
    interface = _with_point_output(model, candidate, output, clouds)
    interface = interface or _with_output(candidate, output, len(clouds))
    return _settled(model, interface, clouds)


def _probed_for_one_score(model: Model, candidate: Interface, clouds: Tensor) -> Classifier:
    """A model of two classes that gives only the second's logit or probability."""
    scores = {
        key: value
        for key, value in _items(raw_output(model, candidate, clouds), candidate).items()
        if isinstance(value, Tensor) and value.is_floating_point() and value.numel() == len(clouds)
    }
    key = min(scores, key=lambda key: key not in _SCORE_NAMES)
    interface = candidate.changed(output_key=key, output=candidate.output or "logits")
    if candidate.output is None:
        values = torch.cat([logits_of(model, interface, clouds * s)[:, 1] for s in _SCALES])
        if not ((values < 0) | (values > 1)).any():
            interface = interface.changed(output="probabilities")
    kind = "logit" if interface.output == "logits" else "probability"
    note = f"has one output, which is read as the {kind} of the second of two classes"
    return _settled(model, interface, clouds).changed(notes=(note,))


def _settled(model: Model, interface: Interface, clouds: Tensor) -> Classifier:
    try:
        first = logits_of(model, interface, clouds[:1])
    except Exception:  # A model whose squeeze() swallows a batch of one is always given pairs.
        interface = interface.changed(batch_size=len(clouds))
        first = logits_of(model, interface, clouds[:1])
    again = logits_of(model, interface, clouds[:1])
    is_random = not torch.allclose(first, again, atol=1e-4, equal_nan=True)
    if interface.points is None:
        try:
            logits_of(model, interface, clouds[:1, : -(clouds.shape[1] // 4) or None])
        except Exception:  # It takes this number of points, and no other.
            interface = interface.changed(points=clouds.shape[1])
    return Classifier(model, interface, is_random=is_random)


def describe_interface(interface: Interface) -> str:
    where = "" if interface.output_key is None else f" as item {interface.output_key!r}"
    if interface.point_scores:
        where = f" for each point{where}"
    category = {None: "", "number": " and its category's number"}.get(
        interface.category, f" and a one-hot category of {interface.categories}"
    )
    return (
        f"takes {_input_of(interface)}{category} ({interface.up} up, {interface.normalisation} "
        f"normalisation) and returns {interface.output}{where}"
    )


def _input_of(interface: Interface) -> str:
    return _LAYOUTS[interface.layout or "bnc"].format(interface.channels or 3)


def _candidates(model: Model, given: Interface) -> Iterator[Interface]:
    if given.categories or given.category == "one-hot":
        given = given.changed(category="one-hot", categories=given.categories or _USUAL_CATEGORIES)
    layouts = [name for name in _LAYOUTS if name != "pyg-data" or find_spec("torch_geometric")]
    if _wants_batch_vector(model):  # It may run without one, and pool all clouds into one.
        layouts.sort(key=lambda name: name != "pyg")
    widths: Sequence[int] = _CHANNELS if given.channels is None else [given.channels]
    if given.normals:
        widths = [6]
    elif given.features:
        widths = (
            widths[1:] or widths if given.features == ALL_FEATURES else [3 + len(given.features)]
        )
    for batch_size, channels, layout in product(
        (0, 1) if given.batch_size is None else [given.batch_size],
        widths,
        layouts if given.layout is None else [given.layout],
    ):
        normals = False if channels == 3 else given.normals
        yield given.changed(
            layout=layout, channels=channels, normals=normals, batch_size=batch_size
        )


def _wants_batch_vector(model: Model) -> bool:
    try:
        return list(inspect.signature(getattr(model, "forward", model)).parameters)[1:2] == [
            "batch"
        ]
    except (ValueError, TypeError):  # Compiled code has no signature.
        return False


def _items(output: Any, interface: Interface) -> dict[Any, Any]:
    """The parts of a model's output that may be its scores, by their key."""
    items: dict[Any, Any] = {None: output}
    if isinstance(output, Mapping):
        items = dict(output)
    elif isinstance(output, tuple | list):
        items = dict(enumerate(output))
    return {key: value for key, value in items.items() if interface.output_key in (None, key)}


def _with_output(interface: Interface, output: Any, count: int) -> Interface:
    """Find the class scores in a model's output, and tell probabilities from logits."""
    items = _items(output, interface)
    if not items:
        raise InputError(f"it returned no item {interface.output_key!r}")
    scores = {
        key: value.reshape(count, -1)
        for key, value in items.items()
        if _could_be_scores(value, count)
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


def _with_point_output(
    model: Model, interface: Interface, output: Any, clouds: Tensor
) -> Interface | None:
    """Find a segmenter's scores in its output. None for a model that is rather a classifier."""
    (count, size, _), items = clouds.shape, _items(output, interface)
    widths = {
        key: value.numel() // (count * size)
        for key, value in items.items()
        if _point_axes(value, count, size)
    }
    if not widths:
        return None
    key = min(widths, key=lambda key: (key not in _SCORE_NAMES, widths[key] == 1, widths[key]))
    rivals = [
        v.numel() // count for k, v in items.items() if k != key and _could_be_scores(v, count)
    ]
    if interface.point_scores is None:
        if any(width < _WIDE for width in rivals) or (rivals and widths[key] >= _WIDE):
            return None
        is_unclear = _could_be_scores(items[key], count)
        if is_unclear and not _follows_size(model, interface, key, clouds, widths[key]):
            return None
    axes = interface.point_scores or _point_axes(items[key], count, size)
    found = interface.changed(output_key=key, point_scores=axes, output="logits")
    values = items[key].float()
    if widths[key] > 1:
        totals = values.sum(dim=1 if axes == "bkn" else -1)
        are_shares = (values >= 0).all() and ((totals - 1).abs() < 0.01).all()
    else:
        values = torch.cat([logits_of(model, found, clouds * s)[..., 1] for s in _SCALES])
        are_shares = ((values >= 0) & (values <= 1)).all()
    return found.changed(output=interface.output or ("probabilities" if are_shares else "logits"))


def _point_axes(value: Any, count: int, size: int) -> str | None:
    """How ``value`` would hold scores for each of ``size`` points of ``count`` clouds."""
    if not isinstance(value, Tensor) or not value.is_floating_point() or value.ndim > 3:
        return None
    if value.shape[:2] == (count, size) or (value.ndim < 3 and value.shape[:1] == (count * size,)):
        return "bnk"
    return "bkn" if value.ndim == 3 and value.shape[::2] == (count, size) else None


def _follows_size(model: Model, interface: Interface, key: Any, clouds: Tensor, width: int) -> bool:
    """Tells a segmenter's scores from a classifier's, where the probe's sizes fit either."""
    with suppress(Exception):
        more = torch.cat([clouds, clouds[:, :1]], dim=1)
        output = _items(raw_output(model, interface, more), interface)[key]
        return output.numel() == width * more[..., 0].numel()
    return False


def _could_be_scores(value: Any, count: int) -> bool:
    if not isinstance(value, Tensor) or not value.is_floating_point():
        return False
    sizes = [size for size in value.shape if size != 1]
    return len(sizes) == 1 if count == 1 else len(sizes) == 2 and sizes[0] == count
