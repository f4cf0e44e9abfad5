"""Matching class names, however each side spells them."""

import re
from collections.abc import Sequence


def class_key(name: str) -> str:
    """The same for ``Night Stand``, ``night_stand`` and ``night-stand``."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def positions_of(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """Where each name is in ``among``, or -1. An exact match beats a looser one."""
    loose = {class_key(name): position for position, name in enumerate(among)}
    exact = {name: position for position, name in enumerate(among)}
    return [exact.get(name, loose.get(class_key(name), -1)) for name in names]
