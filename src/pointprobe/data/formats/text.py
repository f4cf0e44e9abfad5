"""Points as rows of text, in the forms that scripts, scanners and spreadsheets write."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..features import COLOUR, feature_fields, unnamed
from ..stored import Stored, is_finite, one_cloud

_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|nan|inf)", re.IGNORECASE)
# In this order, a comma is a separator only where it cannot be a decimal mark.
_SEPARATORS = (";", "\t", "|", None, ",")
_FILLER = ' \t,;|"'
# A comment, but not a spreadsheet's #N/A or #DIV/0!, or a row of empty cells.
_SKIPPED = re.compile(r"""\s*(//|#(?!N/A|[A-Z/0]+[!?])|[ \t,;|"]*$)""")
_QUOTED_COMMA = re.compile(r'(^|,)"[-+\d.]+,[\d,.]+"')
_SAMPLE_LINES = 100
# NumPy reads a longer file faster by itself, and a shorter one faster from lines.
_HEAD_CHARACTERS = 2**17
# What follows x, y and z in a .pts file that starts with a count, by the number of columns.
_LEICA_FEATURES = {1: ("intensity",), 3: COLOUR, 4: ("intensity", *COLOUR)}


def read_text(path: Path, points_only: bool = False) -> Stored:
    """The columns headed x, y and z, or else the first three, and the features after them."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = (file.read(_HEAD_CHARACTERS) + file.readline()).split("\n")
        is_whole = not file.read(1)
    start, separator, axes, headings = _layout(lines[:_SAMPLE_LINES])
    features = {} if points_only else _feature_columns(lines, start, separator, axes, headings)
    is_counted = path.suffix.lower() == ".pts" and start > 0 and _is_count(lines[start - 1])
    if is_counted:
        names = _LEICA_FEATURES.get(len(features), features)
        features = dict(zip(names, features.values(), strict=True))
    extra = list(features.values())
    table = _table(path, lines if is_whole else None, start, separator, axes, extra, is_counted)
    if not is_finite(table):  # An organised cloud marks pixels without a return by NaN.
        table = table[~np.isnan(table[:, :3]).all(axis=1)]
    columns = dict(zip(features, table.T[3:], strict=True))
    return one_cloud(path.stem, np.ascontiguousarray(table[:, :3]), columns)


def _feature_columns(
    lines: list[str], start: int, separator: str | None, axes: list[int], headings: list[str]
) -> dict[str, int]:
    """Where the features are: the other columns that hold numbers in the first rows."""
    sample = [line for line in lines[start : start + 5] if not _SKIPPED.match(line)]
    rows = [_fields(line, separator) for line in sample]
    numeric = {at for row in rows for at, field in enumerate(row) if _NUMBER.fullmatch(field)}
    width = max(numeric, default=0) + 1
    names = [*headings, *unnamed(range(len(headings), width))]
    return {name: at for name, at in feature_fields(names, axes).items() if at in numeric}


def _table(
    path: Path,
    lines: list[str] | None,
    start: int,
    separator: str | None,
    columns: list[int],
    extra: list[int],
    is_counted: bool,
) -> np.ndarray:
    """[N, 3 + F] float64. ``lines`` are the whole file, if it is short enough to be at hand."""
    parse = partial(np.loadtxt, delimiter=separator, comments=None, quotechar='"', ndmin=2)
    # Most files are nothing but rows. A comment passes for one unless field 0 is read.
    with suppress(ValueError):
        if 0 in columns:
            return parse(lines or path, skiprows=start, usecols=columns + extra, encoding="utf-8")
    lines = lines or path.read_text("utf-8-sig", "replace").split("\n")
    if is_counted:  # Each scan starts with the number of its points.
        lines = ["" if _is_count(line) else line for line in lines]

    rows = [line for line in lines[start:] if not _SKIPPED.match(line)]
    if separator != "," and any("," in row for row in rows):
        if any("." in row for row in rows):
            raise InputError("its numbers have both commas and full stops; use one decimal mark")
        rows = [row.replace(",", ".") for row in rows]
    with suppress(ValueError):
        return parse(rows, usecols=columns + extra)
    try:
        points = parse(rows, usecols=columns)
    except ValueError as error:
        for number, line in enumerate(lines[start:], start + 1):
            fields = _fields(line, separator)
            if separator == "," and _QUOTED_COMMA.search(line):
                raise InputError(
                    f"line {number} has a comma within a number: {line[:60]!r}; "
                    "save it with decimal points and no thousands separators"
                ) from error
            is_point = all(i < len(fields) and _NUMBER.fullmatch(fields[i]) for i in columns)
            if not (is_point or _SKIPPED.match(line)):
                raise InputError(f"line {number} is not a point: {line[:60]!r}") from error
        raise
    # A feature that some rows lack is NaN there.
    cells = [dict(enumerate(_fields(row, separator))) for row in rows]
    return np.hstack([points, [[_number(row.get(at, "")) for at in extra] for row in cells]])


def _is_count(line: str) -> bool:
    return line.strip().isdecimal()


def _number(field: str) -> float:
    return float(field) if _NUMBER.fullmatch(field) else np.nan


def _layout(lines: list[str]) -> tuple[int, str | None, list[int], list[str]]:
    """Where the rows start, their separator, which fields are x, y and z, and any headings."""
    start, separator = _first_row(lines)
    first = _fields(lines[start], separator)
    # pandas heads unnamed columns 0, 1, 2, after a blank for its index.
    named = [field for field in first if field]
    if named == list(map(str, range(len(named)))) and "." in "".join(lines[start + 1 : start + 3]):
        start += 1
    nearest = next((line for line in reversed(lines[:start]) if line.strip(_FILLER)), "")
    for line in reversed(lines[:start]):  # A row of units may come between headings and values.
        names = _fields(line.lstrip("#/ "), separator)
        columns = _named_columns(names)
        if columns and (line == nearest or len(names) == len(first)):
            return start, separator, columns, [] if names[columns[0]] == "0" else names
    offset = 0
    if "." not in first[0]:
        sample = [_fields(line, separator) for line in lines[start:] if not _SKIPPED.match(line)]
        offset = min(next(index for index, field in enumerate(row) if field) for row in sample)
        _refuse_ambiguous_columns([row[offset:] for row in sample], separator)
    return start, separator, [offset, offset + 1, offset + 2], []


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
