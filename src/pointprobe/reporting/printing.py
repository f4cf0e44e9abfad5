"""Tables cut to the width of a sheet of A4."""

import re

import pandas as pd

from .sheets import is_numeric

# In characters of the printed size: a line, the most of a cell that wraps, and a cell's padding.
_LINE, _WRAPPED, _PADDING = 112, 14, 1.5
MOST_PRINTED_ROWS = 200


def has_long_word(cell: object) -> bool:
    """Only such a cell may be cut within a word, since a number must stay whole."""
    return max(map(len, re.split("[, ]", str(cell)))) > _WRAPPED


def parts_for_paper(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Each has the columns that name the rows, and as many of the others as fit."""
    numeric, widths = [], []
    for heading, column in table.items():
        numeric.append(is_numeric(column))
        cell = max(map(len, map(str, column)), default=0)
        word = max(map(len, str(heading).split()), default=0)
        widths.append(_PADDING + max(cell if numeric[-1] else min(cell, _WRAPPED), word))
    last = max((place for place, flag in enumerate(numeric) if flag), default=0)
    keys = max((place + 1 for place in range(last) if not numeric[place]), default=0)
    parts: list[list[int]] = [[]]
    for place in range(keys, len(widths)):
        if parts[-1] and sum(widths[n] for n in [*range(keys), *parts[-1], place]) > _LINE:
            parts.append([])
        parts[-1].append(place)
    return [table.iloc[:, [*range(keys), *own]] for own in parts]
