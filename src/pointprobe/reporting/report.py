"""Results that can print themselves, and write their tables and page."""

import textwrap
from collections.abc import Mapping
from dataclasses import fields
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from ..data import save_set
from ..errors import InputError
from ..files import atomic, check_unused
from ..pipeline.folders import locked, write_manifest
from ..pipeline.migrations import MANIFEST
from ..pipeline.results import Results
from . import corruption_tables, published
from .corruption_files import corruption_sheets, write_failures
from .paper_table import PaperTable
from .paper_tables import paper_tables, write_paper_tables
from .scorecard import WIDTH, Scorecard, as_html, as_text
from .segmentation import write_predictions
from .sheets import write_csv
from .tables import legend, readable, subject_line

_PRINTED_ROWS = 40
_AUDIT_TABLES = ("scorecard", "smallest_budgets", "curves")


class Report(Results):
    """What ``audit``, ``evaluate``, ``run_study``, ``score`` and ``load_run`` return.

    It prints as a scorecard, and but for an audit as a table too.

    Attributes:
        scorecard: A DataFrame with a row for each threat, model and defence.
        smallest_budgets: For an audit, one with the least that broke each cloud, by threat.
        curves: For an audit, one with the accuracy at every budget where it falls.
        summary: A DataFrame with a row for each victim, attack, budget, defence, model and seed.
        worst_case: One with each victim's accuracy under all the attacks within each budget.
        clouds: One with a row for each cloud of each row of ``summary``.
        sets: The adversarial clouds, as a ``Dataset`` for each tuple of attack, budget, defence
            attacked through, victim and seed.
        corruptions: A DataFrame of accuracy by model, defence, seed, corruption and severity.
        corruption_scores: One with each model's mean error and any mCE, by benchmark.
        corrupted: One with a row for each cloud of each row of ``corruptions``.
        predictions: For a segmenter's ``sets``, each cloud's ``clean`` and ``attacked`` classes.
        notes, doubts: What was found about the set-up, and what makes the figures doubtful.

    Example:
        >>> import pointprobe as pp
        >>> report = pp.evaluate("pointnet", pp.load_data("shapes", limit=2), attacks=["fgsm"])
        >>> report.sets["fgsm", "linf=0.04", "none", "pointnet", 0].points.shape
        torch.Size([2, 1024, 3])
    """

    @classmethod
    def of(cls, results: Results) -> "Report":
        return cls(*(getattr(results, own.name) for own in fields(Results)))

    @cached_property
    def _card(self) -> Scorecard | None:
        return Scorecard.of(self)

    def _brief(self) -> list[str | pd.DataFrame]:
        """What a terminal or a notebook shows, beside any scorecard."""
        parts: list[Any] = [subject_line(self)]
        if self.manifest.audit:
            return parts
        if tables := published.readable(self):
            for name, table in tables.items():
                parts += [name.replace("_", " ").capitalize(), table]
            parts.append(published.LEGEND)
        elif 0 < len(self.summary) <= _PRINTED_ROWS:
            parts += [readable(self.summary), legend(self)]
        if len(self.corrupted):
            table = corruption_tables.by_severity(self)
            if len(table) > _PRINTED_ROWS:
                table = corruption_tables.readable_scores(self)
            parts += [table, corruption_tables.legend(self)]
            parts += corruption_tables.headlines(self)
        return parts

    def _doubts(self) -> list[str]:
        return [f"Doubt: {doubt}" for doubt in self.doubts]

    def __repr__(self) -> str:
        """The scorecard and the doubts come last, so that they stay on the screen."""
        parts = [
            textwrap.fill(part, WIDTH) if isinstance(part, str) else part.to_string(index=False)
            for part in self._brief()
        ]
        if self._card:
            parts.append(as_text(self._card, is_audit=self.manifest.audit is not None))
        return "\n\n".join([*parts, *(textwrap.fill(doubt, WIDTH) for doubt in self._doubts())])

    def _repr_html_(self) -> str:
        subject, *parts = (
            f"<p>{escape(part)}</p>" if isinstance(part, str) else part.to_html(index=False)
            for part in self._brief()
        )
        doubts = [f"<p>{escape(doubt)}</p>" for doubt in self._doubts()]
        card = [as_html(self._card, self)] if self._card else []
        return "\n".join([subject, *doubts, *card, *parts])

    def html(self, parts_folder: Path | None = None) -> str:
        """One self-contained page. Its figures and tables are also saved in ``parts_folder``."""
        from . import page, sections  # matplotlib is slow to import.
        from .viewer import viewer_data

        parts = list(sections.sections(self))
        figures = page.figures_of(parts)
        if parts_folder:
            pngs = page.save_parts(parts, figures | sections.examples(self), parts_folder)
        else:
            pngs = {name: page.drawn(figure, "png") for name, figure in figures.items()}
        return page.render(
            parts,
            pngs,
            title=self.manifest.title,
            subject=subject_line(self),
            scorecard=as_html(self._card, self) if self._card else None,
            headlines=corruption_tables.headlines(self),
            doubts=self.doubts,
            synthetic=self.manifest.data.synthetic,
            viewer=viewer_data(self) if self.sets else None,
            settings={key: value for key, value in self.settings.items() if key != "sets"},
        )

    def paper_tables(self, names: Mapping[str, str] | None = None) -> dict[str, PaperTable]:
        """Tables shaped as papers have them, by name. ``names`` maps our labels to your own."""
        if self.manifest.segmentation:
            raise InputError("the papers' tables are of classifiers; a segmenter's are in summary")
        return paper_tables(self, names or {})

    def save(self, folder: Path | str) -> None:
        """Write the run into ``folder``, which must be new or empty."""
        folder = Path(folder)
        check_unused(folder)
        with locked(folder):
            check_unused(folder / MANIFEST)
            write_manifest(folder, self.manifest.model_copy(update={"resumable": False}))
            for entry, read in self.sets.readers.items():
                save_set(read(), folder / str(entry.file), original=False)
            self.write(folder)

    def write(self, folder: Path) -> None:
        """The tables and the page, into this run's own folder, whose lock the caller holds."""
        tables = {"summary": self.summary, "worst_case": self.worst_case, "per_cloud": self.clouds}
        tables["beside_paper"] = published.beside_published(self)
        if self.manifest.audit:
            tables |= {name: getattr(self, name) for name in _AUDIT_TABLES}
        for name, table in (tables | corruption_sheets(self)).items():
            if len(table):
                write_csv(table, folder / f"{name}.csv")
        write_failures(self, folder)
        write_predictions(self, folder)
        self.draw(folder)

    def draw(self, folder: Path) -> None:
        with atomic(folder / "report.html") as scratch:
            scratch.write_text(self.html(folder), encoding="utf-8")
        if not self.manifest.segmentation:
            write_paper_tables(self, folder)
