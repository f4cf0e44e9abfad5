"""Numbers in the text body of a PLY, PCD, OFF, OBJ or STL file."""

import warnings
from collections.abc import Sequence

import numpy as np

from ...errors import InputError


def number_stream(text: bytes) -> np.ndarray:
    """All the numbers in ``text``, whatever white space is between them, as float64."""
    if not text.strip():
        return np.zeros(0)
    try:
        # Older NumPy only warns when it stops early.
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            return np.fromstring(text, sep=" ")
    except (ValueError, DeprecationWarning) as error:
        _check_numbers(text.decode("latin-1").split())
        raise InputError("its values are not all plain decimal numbers") from error


def number_rows(lines: Sequence[str], width: int, kind: str) -> np.ndarray:
    """The first ``width`` numbers of each line, as float64 [lines, width]."""
    if not lines:
        return np.zeros((0, width))
    try:
        return np.loadtxt(lines, usecols=range(width), comments=None, ndmin=2)
    except ValueError as error:
        for number, line in enumerate(lines, 1):
            if len(line.split()) < width:
                raise InputError(
                    f"{kind} {number} has fewer than {width} values: {line.strip()[:60]!r}"
                ) from error
            _check_numbers(line.split()[:width])
        raise InputError("its values are not all plain decimal numbers") from error


def _check_numbers(words: Sequence[str]) -> None:
    for word in words:
        try:
            float(word)
        except ValueError:
            raise InputError(f"it has {word[:30]!r} where a number should be") from None
