"""Points as rows of text, in the forms that scripts, scanners and spreadsheets write."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from ...errors import InputError

_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|nan|inf)", re.IGNORECASE)
# In this order, a comma is a separator only where it cannot be a decimal mark.
_SEPARATORS = (";", "\t", "|", None, ",")
_FILLER = ' \t,;|"'
# A comment, but not a spreadsheet's #N/A or #DIV/0!, or a row of empty cells.
_SKIPPED = re.compile(r"""\s*(//|#(?!N/A|[A-Z/0]+[!?])|[ \t,;|"]*$)""")
_SAMPLE_LINES = 100
# NumPy reads a longer file faster by itself, and a shorter one faster from lines.
_HEAD_CHARACTERS = 2**17


def read_text(path: Path) -> np.ndarray:
    """[N, 3] float64: the columns headed x, y and z, or else the first three."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(_HEAD_CHARACTERS) + file.readline()
        lines = head.split("\n")
        start, separator, columns = _layout(lines[:_SAMPLE_LINES])
        parse = partial(
            np.loadtxt, delimiter=separator, usecols=columns, comments=None, quotechar='"', ndmin=2
        )
        # Most files are nothing but rows. A comment passes for one unless field 0 is read.
        with suppress(ValueError):
            if 0 in columns:
                source = lines if len(head) < _HEAD_CHARACTERS else path
                return parse(source, skiprows=start, encoding="utf-8")
        lines = (head + file.read()).split("\n")

    rows = [line for line in lines[start:] if not _SKIPPED.match(line)]
    if separator != "," and any("," in row for row in rows):
        if any("." in row for row in rows):
            raise InputError("its numbers have both commas and full stops; use one decimal mark")
        rows = [row.replace(",", ".") for row in rows]
    try:
        return parse(rows)
    except ValueError as error:
        for number, line in enumerate(lines[start:], start + 1):
            fields = _fields(line, separator)
            is_point = all(i < len(fields) and _NUMBER.fullmatch(fields[i]) for i in columns)
            if not (is_point or _SKIPPED.match(line)):
                raise InputError(f"line {number} is not a point: {line[:60]!r}") from error
        raise


def _layout(lines: list[str]) -> tuple[int, str | None, list[int]]:
    """Where the rows start, what separates their fields, and which fields are x, y and z."""
    start, separator = _first_row(lines)
    first = _fields(lines[start], separator)
    # pandas heads unnamed columns 0, 1, 2, after a blank for its index.
    named = [field for field in first if field]
    if named == list(map(str, range(len(named)))) and "." in "".join(lines[start + 1 : start + 3]):
        start += 1
    headings = next((line for line in reversed(lines[:start]) if line.strip(_FILLER)), "")
    if headings and (columns := _named_columns(_fields(headings.lstrip("#/ "), separator))):
        return start, separator, columns
    offset = 0
    if "." not in first[0]:
        sample = [_fields(line, separator) for line in lines[start:] if not _SKIPPED.match(line)]
        offset = min(next(index for index, field in enumerate(row) if field) for row in sample)
        _refuse_ambiguous_columns([row[offset:] for row in sample], separator)
    return start, separator, [offset, offset + 1, offset + 2]


def _fields(line: str, separator: str | None) -> list[str]:
    return [field.strip(' \t"') for field in line.split(separator)]


def _first_row(lines: list[str]) -> tuple[int, str | None]:
    """The first line with three numbers, and what separates them."""
    for index, line in enumerate(lines):
        if _SKIPPED.match(line):
            continue
        for separator in _SEPARATORS:
            fields = _fields(line, separator)
            numbers = [field for field in fields if _NUMBER.fullmatch(field)]
            dangling = separator is None and any(field.endswith(",") for field in fields)
            if len(numbers) >= 3 and not dangling and 2 * len(numbers) >= sum(map(bool, fields)):
                is_row = index and not _SKIPPED.match(lines[index - 1])
                above = _fields(lines[index - 1], separator) if is_row else []
                if (
                    len(above) == len(fields)
                    and sum(bool(_NUMBER.fullmatch(f)) for f in above) >= 2
                ):
                    return index - 1, separator  # A damaged row, not a heading.
                return index, separator
    raise InputError(f"none of its first {_SAMPLE_LINES} lines has three numbers, read as UTF-8")


def _named_columns(headings: list[str]) -> list[int] | None:
    """Where x, y and z are, under headings such as ``X``, ``x [m]`` or ``pos_x``."""
    names = [re.sub(r"\s*[(\[].*", "", heading).lower() for heading in headings]
    for pattern in ("{}", "(pos|position|point|points|coord)[ ._:]?{}", "{}[ ._]?(m|mm|pos|coord)"):
        found = [
            [i for i, name in enumerate(names) if re.fullmatch(pattern.format(axis), name)]
            for axis in "xyz"
        ]
        if all(found):
            return [positions[0] for positions in found]
    first = 1 if names[:4] == ["", "0", "1", "2"] else 0
    return [first, first + 1, first + 2] if names[first : first + 3] == ["0", "1", "2"] else None


def _refuse_ambiguous_columns(rows: list[list[str]], separator: str | None) -> None:
    if (
        len(rows) < 3
        or len(rows[0]) < 4
        or not all(row and row[0].lstrip("-").isdigit() for row in rows)
    ):
        return
    if (np.diff([int(row[0]) for row in rows]) == 1).all():
        raise InputError("its first column looks like row numbers; head the coordinates x, y and z")
    fractions = [field for row in rows for field in row[1:6:2]]
    if separator == "," and any(re.fullmatch(r"0\d+", field) for field in fractions):
        raise InputError("commas both separate its columns and mark decimals; separate with ';'")
