"""The error that users can mend themselves, and the lookup that raises it most often."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Bad data, settings or set-up. The message is one line and names the cause."""


def look_up(kind: str, name: str, registry: Mapping[str, T]) -> T:
    """Return ``registry[name]``, or raise an error that lists the choices."""
    if name in registry:
        return registry[name]
    close = get_close_matches(name.lower(), registry, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise InputError(f"unknown {kind} {name!r}{hint}; choose from {', '.join(registry)}")
