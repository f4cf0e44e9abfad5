"""One table as a paper prints it: mean ± deviation over seeds, with the best in bold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from .sheets import as_latex, tabular

HIGHEST, LOWEST, NEITHER = 1, -1, 0
_ROWS_A_PAGE = 40


@dataclass(eq=False, repr=False)
class PaperTable:
    """``frame`` holds its numbers, and ``latex()`` gives it for the booktabs package."""

    caption: str
    # One row for each cell and seed: the ``keys``, then ``column``, ``value``, which value is
    # ``best``, and whether it ``is_rate``.
    cells: pd.DataFrame
    # What names a row. The last is the row's own name, and the others make blocks of rows.
    keys: list[str]
    # Whether the cells of a row compete for bold, and not those of a block's column.
    along_rows: bool = False

    @cached_property
    def _figures(self) -> pd.DataFrame:
        """One row a cell. ``shown`` and ``spread`` are as they are printed."""
        grouped = self.cells.groupby([*self.keys, "column"], sort=False)
        found = grouped[["best", "is_rate"]].first()
        found = found.assign(mean=grouped["value"].mean(), deviation=grouped["value"].std())
        found = found.dropna(subset="mean").reset_index()
        by_column = {name: _form(means) for name, means in found.groupby("column")["mean"]}
        forms = [
            (0, 1) if is_rate else by_column[name]
            for name, is_rate in zip(found["column"], found["is_rate"], strict=True)
        ]
        found["power"] = [power for power, _ in forms]
        for name, source in (("shown", "mean"), ("spread", "deviation")):
            found[name] = [
                "" if math.isnan(value) else f"{value / 10.0**power:.{digits}f}"
                for value, (power, digits) in zip(found[source], forms, strict=True)
            ]
        merit = (found["shown"].astype(float) * found["best"]).where(found["best"] != NEITHER)
        among = self.keys if self.along_rows else [*self.keys[:-1], "column"]
        rivals = merit.groupby([found[name] for name in among])
        is_best = (merit == rivals.transform("max")) & (merit > rivals.transform("min"))
        lengths = found["spread"].str.len()
        padding = lengths.groupby(found["column"]).transform("max") - lengths
        return found.assign(is_best=is_best, padding=padding)

    @cached_property
    def _columns(self) -> dict[str, int]:
        """Each with the power of ten that its cells are multiples of."""
        powers = dict(zip(self._figures["column"], self._figures["power"], strict=True))
        return {name: powers[name] for name in self.cells["column"].unique() if name in powers}

    def _blocks(self) -> Iterator[list[tuple[tuple[str, ...], dict[str, Any]]]]:
        """Each block's rows, as their names and their cells by column."""
        blocks: dict[tuple[str, ...], dict[tuple[str, ...], dict[str, Any]]] = {}
        for cell in self._figures.to_dict("records"):
            names = tuple(cell[key] for key in self.keys)
            blocks.setdefault(names[:-1], {}).setdefault(names, {})[cell["column"]] = cell
        return (list(rows.items()) for rows in blocks.values())

    @property
    def frame(self) -> pd.DataFrame:
        """The means, unrounded, with rates in %; over several seeds, each beside its deviation."""
        parts = {"mean": ""}
        if self._figures["deviation"].notna().any():
            parts["deviation"] = " deviation"
        return pd.DataFrame(
            dict(zip(self.keys, names, strict=True))
            | {
                column + suffix: cells.get(column, {}).get(part, math.nan)
                for column in self._columns
                for part, suffix in parts.items()
            }
            for block in self._blocks()
            for names, cells in block
        )

    def latex(self) -> str:
        """A ``tabular``, under a comment that says what it counts."""
        headings = [
            _text(name) + (rf" ($\times 10^{{{power}}}$)" if power else "")
            for name, power in self._columns.items()
        ]
        blocks = [
            [
                [_text(name) if place == 0 else "" for name in names[:-1]]
                + [_text(names[-1]), *(_cell(cells.get(column)) for column in self._columns)]
                for place, (names, cells) in enumerate(block)
            ]
            for block in self._blocks()
        ]
        alignment = "l" * len(self.keys) + "r" * len(headings)
        comment = " ".join("".join(c if c.isprintable() else " " for c in self.caption).split())
        return f"% {comment}\n" + tabular(alignment, [[*self.keys, *headings]], *blocks)

    def parts(self) -> list["PaperTable"]:
        """If it is too long for a page: a table for each value of its first key."""
        if len(self.keys) < 2 or sum(map(len, self._blocks())) <= _ROWS_A_PAGE:
            return []
        key, *others = self.keys
        return [
            replace(self, caption=f"{self.caption} {key}: {name}.", cells=cells, keys=others)
            for name, cells in self.cells.groupby(key, sort=False)
        ]

    def __repr__(self) -> str:
        table = self.frame.to_string(index=False, na_rep="-", float_format="{:.4g}".format)
        return f"{self.caption}\n{table}"


def _form(means: pd.Series) -> tuple[int, int]:
    """A column's power of ten and decimals.

    Its largest value gets three figures, or up to five if its least would have fewer than two.
    """
    orders = [int(f"{size:.2e}".partition("e")[2]) for size in means.abs() if 0 < size < math.inf]
    if not orders:
        return 0, 2
    power = 0 if -1 <= max(orders) <= 3 else max(orders)
    last = max(min(max(orders) - 2, min(orders) - 1), max(orders) - 4)
    return power, max(power - last, 0)


def _text(name: str) -> str:
    return as_latex(name).replace(r"L$\infty$", r"$L_\infty$").replace("L$_2$", "$L_2$")


def _cell(cell: dict[str, Any] | None) -> str:
    if cell is None:
        return "--"
    mean = cell["shown"].replace("-", "$-$")
    mean = rf"\textbf{{{mean}}}" if cell["is_best"] else mean
    # Deviations of one width keep the means above each other.
    spread = cell["spread"] + r"\phantom{0}" * cell["padding"]
    return mean + (rf"{{\scriptsize$\,\pm\,${spread}}}" if cell["spread"] else "")
