"""The error that users can mend themselves, and the commonest checks that raise it."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from numbers import Integral
from typing import Any, TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Bad data, settings or set-up. The message is one line and names the cause.

    Example:
        >>> import pointprobe as pp
        >>> try:
        ...     pp.Linf(-1)
        ... except pp.InputError as error:
        ...     print(error)
        a budget is a finite number from 0 up, unlike linf=-1
    """


def unknown_name(kind: str, name: str, choices: Collection[str]) -> InputError:
    close = get_close_matches(name.lower(), choices, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return InputError(
        f"unknown {kind} {name!r}{hint}; the choices are {', '.join(choices) or 'none'}"
    )


def look_up(kind: str, name: str, registry: Mapping[str, T]) -> T:
    """Return ``registry[name]``, or raise an error that lists the choices."""
    if name not in registry:
        raise unknown_name(kind, name, registry)
    return registry[name]


def describe(error: BaseException) -> str:
    """An exception from someone else's code, on one line."""
    lines = str(error).strip().splitlines() or [""]
    # TorchScript puts its traceback first and the cause last.
    line = lines[-1] if "TorchScript" in lines[0] else lines[0]
    return f"{type(error).__name__}: {line[:200]}"


def check_whole(name: str, value: Any, lowest: int, highest: int = 2**63 - 1) -> None:
    if not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        upper = "up" if highest == 2**63 - 1 else f"to {highest:,}"
        raise InputError(f"{name} must be a whole number from {lowest} {upper}, not {value!r}")
