"""The defences, by name."""

import inspect
from collections.abc import Callable
from typing import Any

from ..errors import InputError, describe, look_up
from ..plugins import import_object, parse_arguments
from .base import Defense, OwnDefense
from .sor import SOR
from .srs import SRS

DEFENSES: dict[str, type[Defense]] = {"srs": SRS, "sor": SOR}


def load_defense(source: str | Callable[..., Any], **settings: Any) -> Defense:
    """From a name, ``file.py:name``, or any module or function from clouds to clouds.

    Text may carry settings too, as on the command line: ``sor,k=1``.
    """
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
