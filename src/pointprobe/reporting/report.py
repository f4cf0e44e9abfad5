"""An evaluation that can print itself and write its run folder."""

import json
import textwrap
from base64 import b64encode
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from ..data.saving import file_name, save_set
from ..files import atomic, check_unused
from ..studies.evaluation import Evaluation
from ..studies.rates import ROW_KEYS
from .tables import LEGEND, headlines, readable, subject_line, write_csv

_PICTURED_SETS = 8


class Report(Evaluation):
    """``summary``, ``worst_case`` and ``clouds`` are DataFrames; ``sets`` holds the clouds."""

    def __repr__(self) -> str:
        parts = [
            subject_line(self),
            readable(self.summary).to_string(index=False),
            textwrap.fill(LEGEND, 100),
            "\n".join([*headlines(self), *(f"Doubt: {doubt}" for doubt in self.doubts)]),
        ]
        return "\n\n".join(filter(None, parts))

    def html(self) -> str:
        """One self-contained page."""
        from . import figures  # matplotlib is slow to import.

        pictures = {}
        for (attack, budget, through), attacked in list(self.sets.items())[:_PICTURED_SETS]:
            attacker = "oblivious" if through == "none" else "adaptive"
            own = self.clouds[ROW_KEYS[:4]] == [attack, budget, through, attacker]
            title = f"{attack}, {budget}" + f", through {through}" * (through != "none")
            pictures[title] = figures.examples(
                attacked, self.clouds[own.all(axis=1)][: len(attacked)]
            )
        environment = Environment(autoescape=True, undefined=StrictUndefined)
        environment.filters["base64"] = lambda picture: b64encode(picture).decode()
        template = files("pointprobe.reporting").joinpath("page.html").read_text("utf-8")
        return environment.from_string(template).render(
            subject=subject_line(self),
            headlines=headlines(self),
            doubts=self.doubts,
            notes=self.notes,
            settings=self.settings,
            table=readable(self.summary),
            legend=LEGEND,
            chart=figures.success_chart(self.summary),
            examples=pictures,
        )

    def save(self, folder: Path | str) -> None:
        """Write the run into ``folder``, which must be new or empty."""
        folder = Path(folder)
        check_unused(folder)
        folder.mkdir(parents=True, exist_ok=True)
        set_files = {
            f"clouds/{number:02}_{file_name('_'.join(key).removesuffix('_none'))}.npz": attacked
            for number, (key, attacked) in enumerate(self.sets.items(), 1)
        }
        # Exclusive, so that of two runs ending at once only one gets the folder.
        with (folder / "run.json").open("x", encoding="utf-8") as file:
            findings = {"notes": self.notes, "doubts": self.doubts, "sets": list(set_files)}
            json.dump(self.settings | findings, file, indent=2)
        for name, attacked in set_files.items():
            save_set(attacked, folder / name, original=False)
        tables = {"summary": self.summary, "worst_case": self.worst_case, "per_cloud": self.clouds}
        for name, table in tables.items():
            if len(table):
                with atomic(folder / f"{name}.csv") as scratch:
                    write_csv(table, scratch)
        with atomic(folder / "report.html") as scratch:
            scratch.write_text(self.html(), encoding="utf-8")
