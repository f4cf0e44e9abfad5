"""The defences, by name."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import InputError, describe, look_up
from ..user_code import import_object, parse_arguments
from .base import Chain, Defense, OwnDefense
from .learned import DUPNet, Reconstruction
from .lowpass import LowPass
from .pointcvar import PointCVaR
from .sor import SOR
from .srs import SRS

DEFENSES: dict[str, type[Defense]] = {
    "srs": SRS,
    "sor": SOR,
    "dup-net": DUPNet,
    "autoencoder": Reconstruction,
    "low-pass": LowPass,
    "pointcvar": PointCVaR,
}
_JOIN = re.compile(rf"\+(?=(?:{'|'.join(DEFENSES)})(?:$|[,+]))")

DefenseLike = str | Callable[..., Any]


def load_defense(source: DefenseLike | Sequence[DefenseLike], **settings: Any) -> Defense:
    """From a name, ``file.py:name``, or any module or function from clouds to clouds.

    Text may carry settings too, as on the command line: ``sor,k=1``. A list, or text such as
    ``sor+autoencoder``, is a chain of them.
    """
    stages = _JOIN.split(source) if isinstance(source, str) else source
    if isinstance(stages, list | tuple) and stages != [source]:
        return Chain(*(load_defense(stage, **settings) for stage in stages))
    found: Any = source
    if isinstance(source, str):
        name, *assignments = source.split(",")
        found = import_object(name) if ":" in name else look_up("defence", name.strip(), DEFENSES)
        settings = parse_arguments(assignments) | settings
    if inspect.isclass(found) or settings:
        try:
            found = found(**settings)
        except TypeError as error:
            raise InputError(f"building {source} failed: {describe(error)}") from error
    if not callable(found):
        raise InputError(f"a defence is a name, a module or a function, not {source!r}")
    return found if isinstance(found, Defense) else OwnDefense(found)
