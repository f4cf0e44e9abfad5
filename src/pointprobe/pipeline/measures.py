"""Further columns for each attacked cloud: built-in measures by name, and the user's own."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import geometry
from ..data import Dataset
from ..errors import InputError, look_up
from ..randomness import seeded
from ..user_code import import_object, parse_arguments
from ..user_code.failures import explain
from . import visibility
from .outcomes import FLAGS
from .parts import listed
from .rates import DISTANCES, ROW_KEYS
from .reads import watching_reads
from .scorer import Measured

MeasureLike = str | Callable[..., Any]
Measures = Sequence[MeasureLike] | Mapping[str, MeasureLike]

MEASURES: dict[str, Callable[..., Tensor]] = {
    "curvature": visibility.curvature,
    "csd": visibility.curvature_spread,
    "knn-distance": visibility.knn_distance,
    "uniformity": visibility.uniformity,
    "emd": geometry.emd,
}
# Before the name of a measure of one cloud, for its value on the clean one.
CLEAN = "clean_"
_TAKEN = {
    *ROW_KEYS,
    *DISTANCES,
    *FLAGS,
    *(f"{name}_metres" for name in DISTANCES),
    *("kept", "id", "label", "target", "cloud", "steps", "metres"),
    *("prediction", "clean_prediction", "rebuilt_prediction", "overlaps", "miou"),
    # The headings of the printed table.
    *(
        "on",
        "model",
        "Success",
        "clean",
        "if correct",
        "robust",
        "noise",
        "shuffled",
        "points",
        "L2",
        "Linf",
        "Chamfer",
    ),
}


@dataclass(eq=False)
class CloudMeasure:
    """A function of the attacked cloud, or of it and the clean one, as one of a run's columns."""

    name: str
    source: MeasureLike
    of_clean: bool = False
    # Digests of the user's files that it was first loaded from.
    files: list[str] | None = None
    _function: Callable[..., Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_function": None}

    @property
    def function(self) -> Callable[..., Any]:
        if self._function is None:
            with watching_reads() as read:
                function = _loaded(self.source)
            if self.files not in (None, sorted(read.values())):
                raise InputError(
                    f"a worker's {self.name} is not this command's; give it the same files"
                )
            self._function, self.files = function, sorted(read.values())
        return self._function

    @property
    def takes_clean(self) -> bool:
        function = getattr(self.function, "forward", self.function)
        try:
            inspect.signature(function).bind(None)
        except (TypeError, ValueError):
            return True
        return False

    def __call__(self, found: Measured) -> np.ndarray:
        values = np.full(len(found.points), np.nan)
        clouds = found.clean if self.of_clean else found.points
        if clouds is None or found.entry.source == "corruption":
            return values
        for row, cloud in enumerate(clouds):
            clean = None if found.clean is None else found.clean[row]
            if self._applies(cloud, clean, found.is_paired[row]):
                values[row] = self.of(cloud, clean)
        return values

    def _applies(self, cloud: Tensor, clean: Tensor | None, is_paired: bool) -> bool:
        function = getattr(self.function, "func", self.function)
        if function is geometry.emd:
            return clean is not None and len(cloud) == len(clean)
        return is_paired or function is not visibility.curvature_spread

    def of(self, cloud: Tensor, clean: Tensor | None) -> float:
        """The function gets copies, as batches of one, and cannot disturb the run's draws."""
        given = [cloud, clean] if self.takes_clean and clean is not None else [cloud]
        try:
            with seeded(0), torch.no_grad():
                value = self.function(*(own[None].cpu().clone() for own in given))
        except Exception as error:
            raise InputError(f"the measure {self.name} failed: {explain(error)}") from error
        try:
            return float(value.item() if isinstance(value, Tensor | np.ndarray) else value)
        except (TypeError, ValueError, RuntimeError):
            shape = getattr(value, "shape", None)
            kind = type(value).__name__ if shape is None else f"the shape {list(shape)}"
            raise InputError(
                f"the measure {self.name} must give one number a cloud, not {kind}"
            ) from None


def named_measures(sources: Any) -> dict[str, CloudMeasure]:
    """By column. A measure of one cloud has a second column, for the clean cloud."""
    if isinstance(sources, Mapping):
        pairs = list(sources.items())
    else:
        pairs = [(_name_of(source), source) for source in listed(sources)]
    found: dict[str, CloudMeasure] = {}
    for name, source in pairs:
        if not (isinstance(name, str) and re.fullmatch(r"\w[^\r\n]*", name)):
            raise InputError(f"{name!r} cannot head a column; name the measure in a dict")
        measure = CloudMeasure(name, source)
        own = {name: measure}
        if not measure.takes_clean:
            own[CLEAN + name] = replace(measure, of_clean=True)
        if taken := own.keys() & (_TAKEN | found.keys()):
            raise InputError(f"there is already a column {min(taken)}; rename the measure")
        found |= own
    return found


def try_out(measures: Mapping[str, CloudMeasure], data: Dataset, *, has_clean: bool = True) -> None:
    """So that a measure that cannot work stops the run before any attack."""
    for name, measure in measures.items():
        if measure.takes_clean and not has_clean:
            raise InputError(f"the measure {name} needs the clean clouds, which {data.name} lacks")
        measure.of(data.points[0], data.points[0])


def _name_of(source: MeasureLike) -> str:
    if not isinstance(source, str):
        source = getattr(source, "func", source)
        return getattr(source, "__name__", type(source).__name__)
    name, *settings = source.split(",")
    return ",".join([name.rpartition(":")[2].strip().replace("-", "_"), *settings])


def _loaded(source: MeasureLike) -> Callable[..., Any]:
    found: Any = source
    settings = {}
    if isinstance(source, str):
        name, *assignments = source.split(",")
        found = import_object(name) if ":" in name else look_up("measure", name.strip(), MEASURES)
        settings = parse_arguments(assignments)
    if not callable(found) or inspect.isclass(found):
        raise InputError(f"a measure is a name or a function, not {source!r}")
    return partial(found, **settings) if settings else found
