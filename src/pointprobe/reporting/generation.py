"""A generative run that can print itself, and write its tables and page."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from ..data.drawing import grid
from ..files import atomic
from ..pipeline.manifest import NONE
from ..studies.generative.plan import EMD_POINTS
from ..studies.generative.results import FIRST_STAGE, REAL, THROUGH, Generation, Made
from .sheets import write_csv
from .tables import behind, number, percentage

_SUCCESS = (
    "In % [95% interval]. Stage 1 of the generator learns to make clouds of a class, and stage 2 "
    "to fool the victim with them. Fooled: the victim is fooled. Realistic: the cloud is as near "
    "to real ones of its class, and as thin, as they are. Auxiliary: the generator's own "
    "classifier, as it was after stage 1, gives the intended class. Success: all three at once. "
    "Control: the success of stage 1's clouds. Noise: their success once moved at random, as far "
    "as the method moved them. Witness: a model that took no part gives the intended class."
)
_QUALITY = (
    "Each set is compared with as many real test clouds. The row for real training clouds is the "
    "best to expect. "
    "JSD compares where the points lie. MMD is the distance from a real cloud to the "
    "nearest made one, by Chamfer (CD, times 1,000) or earth mover's distance (EMD); lower is "
    "better in all three. COV is the % of real clouds that are some made cloud's nearest; higher "
    "is better. 1-NNA is how often a cloud's nearest is of its own kind; 50 is best. "
    f"EMD matches {EMD_POINTS} points a cloud. "
    "The Fréchet distance is on our PointNet's features; lower is better."
)
_DEFENSES = (
    "Success in % behind each defence, and in brackets that of the noise control. A method through "
    "a defence was trained behind it."
)
QUALITIES = {
    "jsd": ("JSD", 3, 1),
    "mmd_chamfer": ("MMD-CD", 2, 1000),
    "coverage_chamfer": ("COV-CD", 0, 100),
    "mmd_emd": ("MMD-EMD", 3, 1),
    "coverage_emd": ("COV-EMD", 0, 100),
    "nna_chamfer": ("1-NNA", 0, 100),
    "frechet": ("Fréchet", 1, 1),
}
_PICTURED = 7


class GenerationReport(Generation):
    """``summary``, ``quality`` and ``clouds`` are DataFrames; ``sets`` holds the clouds."""

    def _row(self, key: Made, model: str, defense: str = NONE) -> Any:
        rows = self.summary.set_index([*Made._fields, "evaluated_on", "defense"]).sort_index()
        return rows.loc[(*key, model, defense)]

    def _own(self, key: Made) -> Any:
        return self._row(key, *self.sets.entries[key].opponent)

    def _control(self, key: Made) -> Any:
        return self._row(Made(FIRST_STAGE, key.label), *self.sets.entries[key].opponent)

    def _attacks(self) -> list[Made]:
        return [key for key in self.sets if key.method not in (REAL, FIRST_STAGE)]

    def success_table(self) -> pd.DataFrame:
        witnesses, rows = self.manifest.witnesses[:1], []
        for key in self._attacks():
            own, is_generated = self._own(key), self.sets.entries[key].source == "generator"
            rows.append(
                _named(key)
                | {
                    "clouds": int(own["clouds"]),
                    "success": percentage(own, "success", interval=True),
                    "fooled": percentage(own, "fooled"),
                    "control": percentage(self._control(key), "success") if is_generated else "-",
                    "noise": percentage(own, "noise_success"),
                    "realistic": percentage(own, "realistic"),
                    "auxiliary": percentage(own, "auxiliary_agrees"),
                }
                | {f"witness {w}": percentage(self._row(key, w), "agrees") for w in witnesses}
            )
        return pd.DataFrame(rows)

    def quality_table(self) -> pd.DataFrame:
        return pd.DataFrame(
            _named(Made(*(row[field] for field in Made._fields)))
            | {title: number(row[name], *form) for name, (title, *form) in QUALITIES.items()}
            for row in self.quality.to_dict("records")
        )

    def _wide(self, rows: pd.DataFrame, column: str, value: str) -> pd.DataFrame:
        controls = rows["noise_success"] if value == "success" else [float("nan")] * len(rows)
        cells = [
            number(share, scale=100) + ("" if pd.isna(noise) else f" ({number(noise, scale=100)})")
            for share, noise in zip(rows[value], controls, strict=True)
        ]
        rows = rows.assign(cell=cells)
        keys = ["label", "victim", "method"]
        wide = rows.pivot_table("cell", keys, column, aggfunc="first", sort=False).reset_index()
        return wide.rename(columns={"label": "class"}).rename_axis(columns=None)

    def _defense_table(self) -> pd.DataFrame | None:
        own = self.summary[self.summary["evaluated_on"] == self.summary["victim"]]
        return self._wide(own, "defense", "success") if own["defense"].nunique() > 1 else None

    def headlines(self) -> Iterator[str]:
        keys = [key for key in self._attacks() if self.sets.entries[key].source == "generator"]
        for key in keys if len(keys) <= 2 else ():
            own, control = self._own(key), self._control(key)["success"]
            defended = behind({"defense": self.sets.entries[key].through})
            yield (
                f"{own['success']:.1%} of {own['clouds']:.0f} generated clouds of {key.label} fool "
                f"{key.victim}{defended} and still pass for their class; "
                f"before stage 2, {control:.1%} did."
            )

    def __repr__(self) -> str:
        doubts = (f"Doubt: {doubt}" for doubt in self.manifest.doubts)
        parts = [self.success_table(), _SUCCESS, self.quality_table(), _QUALITY]
        if (defenses := self._defense_table()) is not None:
            parts += [defenses, _DEFENSES]
        return "\n\n".join(
            textwrap.fill(part, 100) if isinstance(part, str) else part.to_string(index=False)
            for part in (*parts, *self.manifest.notes, *self.headlines(), *doubts)
        )

    def _sections(self) -> Iterator[Any]:
        from .sections import Section

        yield Section("Success", _SUCCESS, tables={"success": self.success_table()})
        rows = {
            label: {
                _caption(k): self.sets[k].points[:_PICTURED] for k in self.sets if k.label == label
            }
            for label in self.summary["label"].unique()
        }
        text = (
            "The first clouds of each set, whatever their outcome. Both stages had the same noise."
        )
        figures = {f"samples_{place}": grid(own) for place, own in enumerate(rows.values(), 1)}
        yield Section("Samples", text, figures)
        yield Section("Quality", _QUALITY, tables={"quality": self.quality_table()})
        summary = self.summary
        is_attack = summary["victim"] != NONE
        if (defenses := self._defense_table()) is not None:
            yield Section("Defences", _DEFENSES, tables={"defenses": defenses})
        bare = summary["defense"] == NONE
        text = "Success in % on each classifier, and in brackets that of the noise control."
        table = self._wide(summary[bare & is_attack], "evaluated_on", "success")
        yield Section("Transfer", text, tables={"transfer": table})
        text = "How often, in %, each classifier gives the intended class."
        table = self._wide(summary[bare & ~is_attack], "evaluated_on", "agrees")
        yield Section(
            "Before the attack", text, tables={"recognised": table.drop(columns="victim")}
        )

    def write(self, folder: Path) -> None:
        """The tables and the page, into its own folder, whose lock the caller holds."""
        tables = {"summary": self.summary, "quality": self.quality, "per_cloud": self.clouds}
        for name, table in tables.items():
            write_csv(table, folder / f"{name}.csv")
        self.draw(folder)

    def draw(self, folder: Path) -> None:
        from . import page  # matplotlib is slow to import.
        from .generation_viewer import generated_data

        parts, manifest = list(self._sections()), self.manifest
        classes, victims = ", ".join(self.summary["label"].unique()), ", ".join(manifest.victims)
        aim = "" if manifest.target is None else f" into saying {manifest.target}"
        html = page.render(
            parts,
            page.save_parts(parts, page.figures_of(parts), folder),
            title=manifest.title,
            subject=f"Clouds of {classes} made to fool {victims}{aim}",
            headlines=list(self.headlines()),
            doubts=self.manifest.doubts,
            synthetic=manifest.data.synthetic,
            viewer=generated_data(self),
            settings={key: value for key, value in self.settings.items() if key != "sets"},
        )
        with atomic(folder / "report.html") as scratch:
            scratch.write_text(html, encoding="utf-8")


def _caption(key: Made) -> str:
    lines = [*key.method.replace(THROUGH, f",{THROUGH.lstrip()}").split(","), key.victim]
    return "\n".join(line for line in lines if line != NONE)


def _named(key: Made) -> dict[str, str]:
    return {"class": key.label, "victim": key.victim, "method": key.method}
