"""Sections as one self-contained page, and as files of their own."""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from ..files import atomic
from .glossary import Glossary
from .panels import DPI, PIXELS_AN_INCH
from .printing import MOST_PRINTED_ROWS, has_long_word, parts_for_paper
from .sections import Section
from .sheets import is_numeric, write_csv, write_latex
from .viewer import listed


def drawn(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    # Without a date, the same results give the same bytes.
    figure.savefig(
        buffer, format=kind, dpi=DPI, metadata={"CreationDate": None} if kind == "pdf" else None
    )
    figure.set_layout_engine("none")  # Laying out takes longer than drawing, so do it once.
    return buffer.getvalue()


def figures_of(sections: Sequence[Section]) -> dict[str, Figure]:
    return {name: figure for section in sections for name, figure in section.figures.items()}


def render(
    sections: Sequence[Section],
    pngs: Mapping[str, bytes],
    *,
    scorecard: str | None = None,
    viewer: Mapping[str, Any] | None = None,
    **context: Any,
) -> str:
    """``scorecard`` is trusted HTML, shown in place of the headlines: escape users' text in it."""
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    glossary = Glossary()
    return environment.get_template("page.html").render(
        viewer=viewer,
        viewer_terms=glossary(viewer["text"], [listed(viewer)])
        if viewer and viewer["sets"]
        else None,
        sections=sections,
        terms=[glossary(section.words, section.tables.values()) for section in sections],
        scorecard=scorecard,
        pixels_an_inch=PIXELS_AN_INCH,
        parts_for_paper=parts_for_paper,
        most_printed_rows=MOST_PRINTED_ROWS,
        has_long_word=has_long_word,
        pictures={name: b64encode(png).decode() for name, png in pngs.items()},
        numeric_columns=lambda table: [is_numeric(table[name]) for name in table],
        **{"title": "", "headlines": [], "settings": None} | context,
    )


def save_parts(
    sections: Sequence[Section], figures: Mapping[str, Figure], folder: Path
) -> dict[str, bytes]:
    """Write the figures and the sections' tables, and return the figures as PNG."""
    pngs = {name: drawn(figure, "png") for name, figure in figures.items()}
    for name, figure in figures.items():
        for kind, content in (("png", pngs[name]), ("pdf", drawn(figure, "pdf"))):
            with atomic(folder / "figures" / f"{name}.{kind}") as scratch:
                scratch.write_bytes(content)
    for section in sections:
        for name, table in section.tables.items():
            write_csv(table, folder / "tables" / f"{name}.csv")
            write_latex(table, folder / "tables" / f"{name}.tex")
    return pngs
