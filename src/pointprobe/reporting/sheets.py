"""Tables as files, in which users' text stays text."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError
from ..files import atomic, reading

_FORMULA = tuple("=+-@\t\r")
_NUMBER = re.compile(r"-$|[+-]\d+(\.\d+)?$")
# What pdfLaTeX knows only as mathematics.
_SYMBOLS = {"∞": "infty", "±": "pm", "×": "times", "≤": "leq", "≥": "geq", "≈": "approx"}
_SYMBOLS |= {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_SYMBOLS |= {letter: _SYMBOLS[letter.lower()].capitalize() for letter in "ΓΔΘΛΞΠΣΦΨΩ"}
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # After \\, these are its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **dict.fromkeys(map(chr, [*range(32), *range(127, 160), 0x2028, 0x2029]), " "),
    **{character: f"$\\{name}$" for character, name in _SYMBOLS.items()},
    **{character: f"$_{digit}$" for digit, character in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    "−": "$-$",
}
# Pairs that TeX would join into one sign: a dash, a quotation mark, ¡ or ¿.
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=')(?=')|(?<=[`!?])(?=`)")


def _is_formula(text: str) -> bool:
    return text.lstrip("'").startswith(_FORMULA) and not _NUMBER.match(text)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell

    texts = table.select_dtypes(exclude=["number", "bool", "boolean"])
    table = table.assign(**{name: texts[name].map(as_text) for name in texts})
    with atomic(path) as scratch:
        table.rename(columns=as_text).to_csv(scratch, index=False)


def read_csv(path: Path, types: dict[str, str]) -> pd.DataFrame:
    """What ``write_csv`` was given. Columns are text unless ``types`` names them."""

    def as_given(cell: str) -> str | None:
        return (
            cell[1:] if cell[:1] == "'" and cell.lstrip("'").startswith(_FORMULA) else cell or None
        )

    with reading(path):
        if not path.read_bytes().endswith(b"\n"):
            raise InputError("its last row is cut short; repeat the command that wrote it")
        texts = [name for name in pd.read_csv(path, nrows=0) if name not in types]
        converters = dict.fromkeys(texts, as_given)
        empty = {name: [""] for name in types}
        return pd.read_csv(
            path, dtype=types, converters=converters, keep_default_na=False, na_values=empty
        )


def as_latex(text: Any) -> str:
    """Letters of other scripts are left as they are, for a LaTeX that is set up for them."""
    return _LIGATURE.sub("{}", str(text).translate(str.maketrans(_LATEX)))


def tabular(alignment: str, *blocks: Iterable[Iterable[str]]) -> str:
    """Rows of cells that are LaTeX already, with a rule between blocks. It needs booktabs."""
    rows = ["".join(" & ".join(cells) + " \\\\\n" for cells in block) for block in blocks]
    body = "\\midrule\n".join(rows)
    return f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{body}\\bottomrule\n\\end{{tabular}}\n"


def write_latex(table: pd.DataFrame, path: Path) -> None:
    alignment = "".join("r" if is_numeric(table[name]) else "l" for name in table)
    text = tabular(alignment, [map(as_latex, table)], table.map(as_latex).to_numpy())
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def is_numeric(column: pd.Series) -> bool:
    return bool(column.astype(str).str.fullmatch(r"([-+<∞\d.,/\[\] ]|\de[-+])*").all())
