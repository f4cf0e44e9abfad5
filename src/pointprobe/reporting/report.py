"""Results that can print themselves, and write their tables and page."""

import textwrap
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from ..data import save_set
from ..files import atomic, check_unused
from ..pipeline.folders import locked, write_manifest
from ..pipeline.migrations import MANIFEST
from ..pipeline.results import Results
from . import corruption_tables, published
from .corruption_files import corruption_sheets
from .paper_table import PaperTable
from .paper_tables import paper_tables, write_paper_tables
from .sheets import write_csv
from .tables import LEGEND, SPELLED_OUT, headlines, readable, readable_worst_case, subject_line

_PRINTED_ROWS = 40


class Report(Results):
    """What ``evaluate``, ``run_study``, ``score`` and ``load_run`` return. It prints as a table.

    Attributes:
        summary: A DataFrame with a row for each victim, attack, budget, defence, model and seed.
        worst_case: One with each victim's accuracy under all the attacks within each budget.
        clouds: One with a row for each cloud of each row of ``summary``.
        sets: The adversarial clouds, as a ``Dataset`` for each tuple of attack, budget, defence
            attacked through, victim and seed.
        corruptions: A DataFrame of accuracy by model, defence, seed, corruption and severity.
        corruption_scores: One with each model's mean error and any mCE, by benchmark.
        corrupted: One with a row for each cloud of each row of ``corruptions``.
        notes, doubts: What was found about the set-up, and what makes the figures doubtful.

    Example:
        >>> import pointprobe as pp
        >>> report = pp.evaluate("pointnet", pp.load_data("shapes", limit=2), attacks=["fgsm"])
        >>> report.sets["fgsm", "linf=0.04", "none", "pointnet", 0].points.shape
        torch.Size([2, 1024, 3])
    """

    @classmethod
    def of(cls, results: Results) -> "Report":
        return cls(
            results.manifest, results.clouds, results.sets, results.folder, results.corrupted
        )

    def _brief(self) -> list[str | pd.DataFrame]:
        """What a terminal or a notebook shows."""
        parts: list[Any] = [subject_line(self)]
        if tables := published.readable(self):
            for name, table in tables.items():
                parts += [name.replace("_", " ").capitalize(), table]
            parts.append(published.LEGEND)
        elif 0 < len(self.summary) <= _PRINTED_ROWS:
            parts += [readable(self.summary), LEGEND]
        elif len(self.worst_case) > SPELLED_OUT:
            parts.append(readable_worst_case(self))
        if len(self.corrupted):
            table = corruption_tables.by_severity(self)
            if len(table) > _PRINTED_ROWS:
                table = corruption_tables.readable_scores(self)
            parts += [table, corruption_tables.legend(self)]
        return [*parts, *self._headlines(), *(f"Doubt: {doubt}" for doubt in self.doubts)]

    def _headlines(self) -> list[str]:
        return headlines(self) + corruption_tables.headlines(self)

    def __repr__(self) -> str:
        return "\n\n".join(
            textwrap.fill(part, 100) if isinstance(part, str) else part.to_string(index=False)
            for part in self._brief()
        )

    def _repr_html_(self) -> str:
        return "\n".join(
            f"<p>{escape(part)}</p>" if isinstance(part, str) else part.to_html(index=False)
            for part in self._brief()
        )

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
            headlines=self._headlines(),
            doubts=self.doubts,
            synthetic=self.manifest.data.synthetic,
            viewer=viewer_data(self) if self.sets else None,
            settings={key: value for key, value in self.settings.items() if key != "sets"},
        )

    def paper_tables(self, names: Mapping[str, str] | None = None) -> dict[str, PaperTable]:
        """Tables shaped as papers have them, by name. ``names`` maps our labels to your own."""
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
        for name, table in (tables | corruption_sheets(self)).items():
            if len(table):
                write_csv(table, folder / f"{name}.csv")
        self.draw(folder)

    def draw(self, folder: Path) -> None:
        with atomic(folder / "report.html") as scratch:
            scratch.write_text(self.html(folder), encoding="utf-8")
        write_paper_tables(self, folder)
