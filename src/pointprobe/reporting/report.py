"""An evaluation that can print itself, write its run folder and be read back from one."""

import textwrap
from functools import partial
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ..data import load_data, save_set
from ..errors import InputError
from ..files import atomic, check_unused
from ..studies.evaluation import Evaluation, Sets
from ..studies.generative.results import is_generation, read_generation
from ..studies.manifest import key_of, read_manifest
from ..studies.rates import DISTANCES
from ..studies.store import locked, write_manifest
from . import published
from .generation import GenerationReport
from .sheets import read_csv, write_csv
from .tables import LEGEND, SPELLED_OUT, headlines, readable, readable_worst_case, subject_line

_PRINTED_ROWS = 40
_FLAGS = ["clean_correct", "correct", "success", "noise_success", "noise_correct"]


class Report(Evaluation):
    """``summary``, ``worst_case`` and ``clouds`` are DataFrames; ``sets`` holds the clouds."""

    @classmethod
    def of(cls, evaluation: Evaluation) -> "Report":
        return cls(evaluation.settings, evaluation.clouds, evaluation.sets, evaluation.folder)

    def _brief(self) -> list[str | pd.DataFrame]:
        """What a terminal or a notebook shows."""
        parts: list[Any] = [subject_line(self)]
        if tables := published.readable(self):
            for name, table in tables.items():
                parts += [name.replace("_", " ").capitalize(), table]
            parts.append(published.LEGEND)
        elif len(self.summary) <= _PRINTED_ROWS:
            parts += [readable(self.summary), LEGEND]
        elif len(self.worst_case) > SPELLED_OUT:
            parts.append(readable_worst_case(self))
        return [*parts, *headlines(self), *(f"Doubt: {doubt}" for doubt in self.doubts)]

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
            title=self.settings.get("title"),
            subject=subject_line(self),
            headlines=headlines(self),
            doubts=self.doubts,
            synthetic=self.settings["data"]["synthetic"],
            viewer=viewer_data(self),
            settings={key: value for key, value in self.settings.items() if key != "sets"},
        )

    def save(self, folder: Path | str) -> None:
        """Write the run into ``folder``, which must be new or empty."""
        folder = Path(folder)
        check_unused(folder)
        with locked(folder):
            check_unused(folder / "run.json")
            write_manifest(folder, self.settings | {"resumable": False})
            self.write(folder)

    def write(self, folder: Path) -> None:
        """Into this run's own folder, whose lock the caller holds."""
        for entry in self.settings["sets"]:
            if not (folder / entry["file"]).exists():
                save_set(self.sets[key_of(entry)], folder / entry["file"], original=False)
        tables = {"summary": self.summary, "worst_case": self.worst_case, "per_cloud": self.clouds}
        for name, table in tables.items():
            if len(table):
                write_csv(table, folder / f"{name}.csv")
        self.draw(folder)

    def draw(self, folder: Path) -> None:
        with atomic(folder / "report.html") as scratch:
            scratch.write_text(self.html(folder), encoding="utf-8")


def load_run(folder: str | PathLike[str]) -> Any:
    """The ``Report``, or ``GenerationReport``, in a run folder of any version."""
    folder = Path(folder)
    if is_generation(folder):
        return GenerationReport.of(read_generation(folder))
    settings = read_manifest(folder)
    if not (folder / "per_cloud.csv").exists():
        raise InputError(f"{folder} has not finished; repeat the command that began it")
    types = dict.fromkeys(_FLAGS, "boolean") | dict.fromkeys([*DISTANCES, "steps"], "float64")
    clouds = read_csv(folder / "per_cloud.csv", types | {"seed": "int64"})
    added_since_version_1 = {
        "victim": settings["victims"][0],
        "seed": settings["seeds"][0],
        "rebuilt_prediction": None,
        "changed_points": float("nan"),
        "noise_correct": pd.array([None] * len(clouds), dtype="boolean"),
    }
    clouds = clouds.assign(**{k: v for k, v in added_since_version_1.items() if k not in clouds})

    # A study that is being extended lists sets that have no results yet.
    through = clouds["defense"].where(clouds["attacker"] == "adaptive", "none")
    columns = [clouds["attack"], clouds["budget"], through, clouds["victim"], clouds["seed"]]
    counted = set(zip(*columns, strict=True))
    settings["sets"] = [
        entry
        for entry in settings["sets"]
        if key_of(entry) in counted and (folder / entry["file"]).exists()
    ]
    readers = {
        key_of(entry): partial(load_data, folder / entry["file"], normalise=False)
        for entry in settings["sets"]
    }
    return Report(settings, clouds, Sets(readers), folder)
