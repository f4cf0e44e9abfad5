"""Matching class names, however each side spells them."""

import re
from collections.abc import Sequence

from ..errors import unknown_name


def class_key(name: str) -> str:
    """The same for ``Night Stand``, ``night_stand`` and ``night-stand``."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def positions_of(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """Where each name is in ``among``, or -1. An exact match beats a looser one."""
    loose = {class_key(name): position for position, name in enumerate(among)}
    exact = {name: position for position, name in enumerate(among)}
    return [exact.get(name, loose.get(class_key(name), -1)) for name in names]


def number_of(name: str | int, among: Sequence[str], owner: str) -> int:
    """The position of a class that is given by its name or its number."""
    (number,) = positions_of([str(name)], among)
    if number < 0 and str(name).isdigit() and int(name) < len(among):
        return int(name)
    if number < 0:
        raise unknown_name(f"class of {owner}", str(name), among)
    return number
