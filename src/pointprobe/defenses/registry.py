"""The defences, by name."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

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
    """Make a defence.

    Args:
        source: A name of ``pointprobe list``; ``file.py:name``; or a module or function from
            [1, N, 3] to one cloud. Text may carry settings, as in ``sor,k=1``. A list, or text
            such as ``sor+autoencoder``, is a chain.
        **settings: Of the defence, or of every defence in a chain.

    Shapes:
        It maps [B, N, 3], or a list of [N, 3], to a batch or, if sizes differ, to a list.

    Example:
        >>> import pointprobe as pp, torch
        >>> pp.load_defense("srs,refill=false", drop=0.5)(torch.rand(2, 100, 3)).shape
        torch.Size([2, 50, 3])
    """
    stages = _JOIN.split(source) if isinstance(source, str) else source
    if isinstance(stages, list | tuple) and stages != [source]:
        return Chain(*(load_defense(stage, **settings) for stage in stages))
    found: Any = source
    if isinstance(source, str):
        name, *assignments = source.split(",")
        found = import_object(name) if ":" in name else look_up("defence", name.strip(), DEFENSES)
        settings = parse_arguments(assignments) | settings
    if settings and isinstance(found, nn.Module):
        raise InputError(f"the defence {source} is built already, so it takes no settings")
    if inspect.isclass(found) or settings:
        try:
            found = found(**settings)
        except TypeError as error:
            raise InputError(f"building {source} failed: {describe(error)}") from error
    if not callable(found):
        raise InputError(f"a defence is a name, a module or a function, not {source!r}")
    return found if isinstance(found, Defense) else OwnDefense(found)
