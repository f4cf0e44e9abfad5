"""Arguments as the command line, a study file or Python gives them."""

import ast
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import InputError


def parse_arguments(assignments: Iterable[str]) -> dict[str, Any]:
    """``["k=20", "mode=fast"]`` as keyword arguments: Python literals, or else text."""
    arguments: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise InputError(f"expected NAME=VALUE, got {assignment!r}")
        if name in arguments:
            raise InputError(f"{name} is given twice")
        try:
            literal = text.capitalize() if text in ("true", "false", "none") else text
            arguments[name] = ast.literal_eval(literal)
        except (ValueError, SyntaxError):
            arguments[name] = text
    return arguments


def dotted(arguments: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """With each table of names spelt out: ``{"args": {"k": 20}}`` gives ``{"args.k": 20}``."""
    flat: dict[str, Any] = {}
    for name, value in arguments.items():
        if not isinstance(name, str) or not all(name.split(".")):
            raise InputError(f"{name!r} is not the name of an argument")
        name = prefix + name
        entries = dotted(value, f"{name}.") if _is_table(value) else {name: value}
        if repeated := entries.keys() & flat.keys():
            raise InputError(f"{min(repeated)} is given twice")
        flat |= entries
    return flat


def _is_table(value: Any) -> bool:
    if type(value) is not dict or not value:
        return False
    return all(isinstance(key, str) and key.isidentifier() for key in value)
