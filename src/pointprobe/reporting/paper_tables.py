"""Which tables a run gives an author, and their files."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from ..errors import InputError, unknown_name
from ..files import atomic
from ..pipeline.manifest import NONE
from ..pipeline.measures import CLEAN, MEASURES
from ..pipeline.results import Results
from .analysis import is_transfer, undefended
from .display_names import budget_name, display_names
from .paper_table import HIGHEST, LOWEST, NEITHER, PaperTable
from .scorecard.words import describe
from .sheets import read_csv, write_csv
from .tables import measures_of

_FOLDER, _NAMES = "paper", "names.csv"
_HEADINGS = {
    "victim": "Victim",
    "model": "Model",
    "budget": "Budget",
    "attacker": "Attacker",
    "attack": "Attack",
    "corruption": "Corruption",
    "threat": "Threat",
}
_DISTANCES = ["l2", "linf", "chamfer", "hausdorff"]
_NO_ATTACK = "No attack"


def paper_tables(results: Results, names: Mapping[str, str]) -> dict[str, PaperTable]:
    """Those for which the run has figures."""
    _check_names(results, names)
    return dict(_Author(results, names).tables())


def write_paper_tables(results: Results, folder: Path) -> None:
    for name, table in _Author(results, _kept_names(folder)).tables():
        write_csv(table.frame, folder / _FOLDER / f"{name}.csv")
        parts = {f"{name}_{place}": part for place, part in enumerate(table.parts(), 1)}
        for stem, own in ({name: table} | parts).items():
            with atomic(folder / _FOLDER / f"{stem}.tex") as scratch:
                scratch.write_text(own.latex(), encoding="utf-8")


def keep_names(results: Results, folder: Path, assignments: Sequence[str]) -> None:
    """Store each LABEL=NAME in the run's folder, for every later drawing of its tables."""
    names, labels = {}, sorted(_labels(results), key=len, reverse=True)
    for text in assignments:
        # A label may hold "=" itself, as in advpc,gamma=0.5.
        label = next((own for own in labels if text.startswith(f"{own}=")), text.partition("=")[0])
        if not (name := text[len(label) + 1 :].strip()):
            raise InputError(f"expected LABEL=NAME, got {text!r}")
        names[label] = name
    _check_names(results, names)
    table = pd.DataFrame((_kept_names(folder) | names).items(), columns=["label", "name"])
    write_csv(table, folder / _FOLDER / _NAMES)


def _kept_names(folder: Path) -> dict[str, str]:
    if not (path := folder / _FOLDER / _NAMES).exists():
        return {}
    table = read_csv(path, {})
    if list(table) != ["label", "name"]:
        raise InputError(f"{path} needs the columns label and name")
    return dict(table.dropna().to_numpy())


def _labels(results: Results) -> list[str]:
    """All that can be renamed, with and without its settings."""
    manifest = results.manifest
    labels = [*manifest.victims, *manifest.models, *manifest.defenses, *manifest.measures]
    labels += [entry.attack for entry in manifest.sets]
    return list(dict.fromkeys([*labels, *(label.partition(",")[0] for label in labels)]))


def _check_names(results: Results, names: Mapping[str, str]) -> None:
    labels = _labels(results)
    for label in names:
        if label not in labels:
            raise unknown_name("label", label, labels)


class _Author:
    def __init__(self, results: Results, names: Mapping[str, str]) -> None:
        self.results, self.names = results, names

    def tables(self) -> Iterator[tuple[str, PaperTable]]:
        if self.results.manifest.audit:
            yield "audit", self._audit()
        elif len(self.results.summary):
            yield from self._attack_tables()
        if len(sets := self.results.corruptions):
            yield "corruptions", self._corruptions(sets)

    def _audit(self) -> PaperTable:
        rows = self.results.scorecard
        titles = [describe(self.results, *own).title for own in rows[["kind", "threat"]].to_numpy()]
        caption = "Accuracy in %; under an attack, right when clean too. Bold: the row's highest."
        cells = _rates(rows.assign(threat=titles), "accuracy", "model")
        return self._table(caption, cells, ["threat"], True)

    def _corruptions(self, sets: pd.DataFrame) -> PaperTable:
        parts = [sets.assign(corruption="Clean", accuracy=sets["clean_accuracy"]), sets]
        if sets["corruption"].nunique() > 1:
            parts.append(sets.assign(corruption="Mean"))
        keys = ["model", "defense", "corruption", "seed"]
        rows = pd.concat(parts).groupby(keys, sort=False)["accuracy"].mean().reset_index()
        names = rows["corruption"].str.replace("-", " ").str.capitalize()
        rows["corruption"] = names.replace(
            {"Rbf": "RBF", "Inverse rbf": "Inverse RBF", "Lidar": "LiDAR"}
        )
        blocks, column = _sides(rows)
        caption = "Accuracy in %, averaged over the severities. Bold: the row's highest."
        return self._table(caption, _rates(rows, "accuracy", column), [*blocks, "corruption"], True)

    def _attack_tables(self) -> Iterator[tuple[str, PaperTable]]:
        summary, manifest = self.results.summary, self.results.manifest
        own = summary if manifest.scored else summary[~is_transfer(summary)]
        own = own.assign(model=own["evaluated_on"])
        success = "Targeted success" if summary["targeted"].any() else "Success"
        strongest = "in % of all clouds. Bold: the highest among the attacks of a block."
        blocks = ["victim", "budget", "attack"]

        cells = _rates(undefended(own), "success", "model")
        yield "success", self._table(f"{success} on each model, {strongest}", cells, blocks[1:])
        if not manifest.scored and is_transfer(bare := undefended(summary)).any():
            caption = f"{success} of the victim's clouds on each model, {strongest}"
            cells = _rates(bare, "success", "evaluated_on")
            yield "transfer", self._table(caption, cells, blocks)
        if (own["defense"] != NONE).any():
            caption = f"{success} behind each defence, {strongest}"
            cells = _rates(own, "success", "defense")
            cells["attacker"] = cells["attacker"].str.capitalize()
            yield "defenses", self._table(caption, cells, ["model", "budget", "attacker", "attack"])
        if own["robust_accuracy"].notna().any():
            yield "accuracy", self._accuracy(own)

        # A scored set's success is that on each model, which need not be its victim.
        once = undefended(own).assign(victim=lambda rows: rows["model"])
        distances = _DISTANCES + ["changed_points"] * bool(once["mean_l2"].isna().any())
        measures = measures_of(summary)
        measures = [name for name in measures if name not in [CLEAN + own for own in measures]]
        caption = (
            f"{success} in %, and means over all clouds, failures included. Bold: the highest "
            "success and the least change among the attacks of a block."
        )
        for name, columns in (("distortion", distances), ("measures", measures)):
            if any(once[f"mean_{column}"].notna().any() for column in columns):
                cells = _means(once, columns)
                yield name, self._table(caption, cells, blocks)

    def _accuracy(self, own: pd.DataFrame) -> PaperTable:
        """As a paper on a defence has it. A model's defences share one block."""
        blocks, column = _sides(own)
        clean = own.drop_duplicates(["model", "defense", "seed"])
        clean = clean.assign(robust_accuracy=clean["clean_accuracy"], attack=_NO_ATTACK, budget="")
        parts = [clean.assign(attacker="oblivious"), own]
        caption = "Accuracy in %: right both when clean and when attacked. Bold: the row's highest."
        worst = self.results.worst_case
        if len(worst) and len(own.drop_duplicates(["attack", "attacker"])) > 1:
            parts.append(worst.assign(model=worst["victim"], attack="All together"))
            caption += " All together: under every attack and noise control within the budget."
        cells = _rates(pd.concat(parts, ignore_index=True), "robust_accuracy", column)
        return self._table(caption, cells, [*blocks, "budget", "attack"], True)

    def _table(
        self, caption: str, cells: pd.DataFrame, keys: list[str], along_rows: bool = False
    ) -> PaperTable:
        """With display names. What all rows share moves from their keys to the caption."""
        shown = {
            key: cells[key].map(display_names(cells[key].unique(), self.names))
            for key in [*keys, "column"]
        }
        if "budget" in keys:
            shown["budget"] = cells["budget"].map(budget_name)
        if "attack" in keys and "attacker" not in keys:
            shown["attack"] += cells["attacker"].map({"adaptive": ", adaptive"}).fillna("")
        cells, notes = cells.assign(**shown), [caption]
        for key in keys[:-1]:
            if len(values := set(cells[key]) - {""}) == 1:
                notes.append(f"{_HEADINGS[key]}: {values.pop()}.")
                keys = [other for other in keys if other != key]
        for key in reversed(keys[:-1]):  # Blocks that share a name stand together.
            cells = cells.iloc[pd.factorize(cells[key])[0].argsort(kind="stable")]
        data, seeds = self.results.manifest.data, self.results.manifest.seeds
        notes.append(f"{data.clouds} {'synthetic ' * data.synthetic}clouds of {data.name}.")
        if len(seeds) > 1:
            notes.append(f"Mean ± sample standard deviation over {len(seeds)} seeds.")
        if self.results.manifest.model_labelled:
            notes.append(f"The clouds are model-labelled, by {self.results.manifest.victims[0]}.")
        notes += [f"Doubt: {doubt}" for doubt in self.results.doubts]
        cells = cells[[*keys, "column", "value", "best", "is_rate"]].rename(columns=_HEADINGS)
        return PaperTable(" ".join(notes), cells, [_HEADINGS[key] for key in keys], along_rows)


def _sides(rows: pd.DataFrame) -> tuple[list[str], str]:
    """The keys of the blocks and the columns: defences if there are any, or else models."""
    return (["model"], "defense") if (rows["defense"] != NONE).any() else ([], "model")


def _rates(rows: pd.DataFrame, rate: str, column: str) -> pd.DataFrame:
    return rows.assign(column=rows[column], value=100 * rows[rate], best=HIGHEST, is_rate=True)


def _means(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Beside the success, and under a row for the clean clouds where a measure has one."""
    clean = rows.drop_duplicates(["victim", "budget", "seed"]).assign(attack=_NO_ATTACK)
    parts = [
        clean.assign(
            column=name, value=clean.get(f"mean_{CLEAN}{name}", float("nan")), best=NEITHER
        )
        for name in columns
    ]
    # Which end of the user's own measure is better is not known.
    ours = {*_DISTANCES, "changed_points", *(name.replace("-", "_") for name in MEASURES)}
    for name in columns:
        best = LOWEST if name.partition(",")[0] in ours else NEITHER
        parts.append(rows.assign(column=name, value=rows[f"mean_{name}"], best=best))
    success = _rates(rows.assign(heading="Success"), "success", "heading")
    parts = [clean.assign(column="Success"), *parts, success]
    cells = pd.concat(parts, ignore_index=True)
    return cells.assign(is_rate=cells["column"] == "Success")
