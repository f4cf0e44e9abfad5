"""One table as a paper prints it: mean ± deviation over seeds, with the best in bold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from .sheets import as_latex, tabular

HIGHEST, LOWEST, NEITHER = 1, -1, 0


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
        largest = found["mean"].abs().groupby(found["column"]).transform("max")
        forms = [(0, 1) if r else _form(x) for r, x in zip(found["is_rate"], largest, strict=True)]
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
        return found.assign(is_best=is_best)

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
        comment = " ".join(self.caption.split())
        return f"% {comment}\n" + tabular(alignment, [[*self.keys, *headings]], *blocks)

    def __repr__(self) -> str:
        table = self.frame.to_string(index=False, na_rep="-", float_format="{:.4g}".format)
        return f"{self.caption}\n{table}"


def _form(largest: float) -> tuple[int, int]:
    """The power of ten and the decimals that give a column's largest value three figures."""
    if not 0 < largest < math.inf:
        return 0, 2
    order = math.floor(math.log10(largest))
    power = 0 if -1 <= order <= 3 else order
    return power, max(2 - order + power, 0)


def _text(name: str) -> str:
    return as_latex(name).replace(r"L$\infty$", r"$L_\infty$").replace("L₂", "$L_2$")


def _cell(cell: dict[str, Any] | None) -> str:
    if cell is None:
        return "--"
    mean = cell["shown"].replace("-", "$-$")
    mean = rf"\textbf{{{mean}}}" if cell["is_best"] else mean
    return mean + (rf"{{\scriptsize$\,\pm\,${cell['spread']}}}" if cell["spread"] else "")
