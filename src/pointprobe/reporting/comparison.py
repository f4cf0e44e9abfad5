"""Two runs side by side, such as before and after hardening."""

import textwrap
from collections.abc import Iterator
from typing import Any

import pandas as pd

from ..errors import InputError
from ..pipeline.manifest import NONE, Manifest
from ..pipeline.results import Results
from ..pipeline.threats import DAMAGE
from .corruption_tables import part_of
from .pairing import (
    ATTACK,
    BENCHMARK,
    BUDGET,
    CLEAN,
    CORRUPTION,
    THREAT,
    differences,
    judged,
    smallest_differences,
    verdicts,
)
from .scorecard.words import Words, describe
from .significance import LEVEL
from .tables import accuracy_name, behind, number, subject_line

_CHANGE = (
    "Every figure is an {} in %, and the change is after minus before, so a positive change "
    "is an improvement."
)
_TEST = (
    " Gained and lost count the clouds that are now right more often, and less often. p is how "
    "often chance alone would give so large a change on these clouds (an exact paired test, "
    "which is McNemar's where each cloud counts once). A "
    f"change counts as real if p is under {LEVEL} after allowing for the table's number of rows "
    "(Holm's rule). More clouds can show a smaller change."
)
_POINT_TEST = (
    " Gained and lost count the clouds whose IoU rose, and fell. p is how often chance alone would "
    "give so large a change on these clouds (a paired test, by random signs). A change counts as "
    f"real if p is under {LEVEL} after allowing for the table's number of rows (Holm's rule)."
)
_SMALLEST = (
    "The median size of the smallest attack that breaks a cloud, among those right when clean; "
    "larger is better, and ∞ is beyond the search. Lengths are in L2 or linf, where the cloud's "
    "radius is 1. Gained and lost count the clouds that now take a larger attack, and a smaller."
)
_SENTENCES, _MOST_BARS = 6, 18


class Comparison:
    """Models are matched by name or, where each run is of only one, with each other.

    ``overall``, ``attacks`` and ``corruptions`` hold the figures, as fractions. For two audits of
    the same clouds, ``smallest`` has the sizes of the attacks that break them.
    """

    def __init__(self, before: Results, after: Results) -> None:
        self._metric, self._segments = after.manifest.metric, bool(after.manifest.segmentation)
        if before.manifest.metric != self._metric:
            raise InputError("one run is of a classifier, and the other of a segmenter")
        self._figure = "mIoU" if self._segments else "Accuracy"
        self.runs = {"before": before, "after": after}
        self.models = {
            side: list(run.manifest.models) if run.manifest.scored else run.manifest.subjects
            for side, run in self.runs.items()
        }
        self.names = self._names()
        self.is_paired = before.manifest.data.sha256 == after.manifest.data.sha256
        # What the tables call the one model of each run.
        self.pair = " → ".join(self.names.values())
        found = differences(self._verdicts("before"), self._verdicts("after"), self.is_paired)
        if found.empty or (found["kind"] == CLEAN).all():
            raise InputError("the two runs share no model under one budget, attack or corruption")
        overall = found[found["kind"].isin([CLEAN, BUDGET, THREAT, BENCHMARK])]
        if (is_subject := overall["model"].isin([self.pair, *self.models["after"]])).any():
            overall = overall[is_subject]
        if before.manifest.audit and after.manifest.audit:  # The references have not changed.
            found = found[found["model"] == self.pair]
        subject = overall.groupby(["model", "defense"], sort=False).ngroup()
        self.overall = judged(overall.iloc[subject.argsort(kind="stable")])
        self.attacks = judged(found[found["kind"] == ATTACK])
        self.corruptions = judged(found[found["kind"] == CORRUPTION])
        self.smallest = pd.DataFrame()
        if self.is_paired and len(before.smallest_budgets) and len(after.smallest_budgets):
            self.smallest = smallest_differences(before, after)

    def _names(self) -> dict[str, str]:
        """Runs of models of one name are told apart by their folders."""
        names = {side: ", ".join(models) for side, models in self.models.items()}
        if names["before"] != names["after"]:
            return names
        places = {
            side: run.folder.resolve().name if run.folder else "" for side, run in self.runs.items()
        }
        is_telling = len(set(places.values()) - {""}) == 2
        return {side: f"{names[side]} ({places[side] if is_telling else side})" for side in names}

    def _verdicts(self, side: str) -> pd.DataFrame:
        rows = verdicts(self.runs[side])
        if any(len(models) > 1 for models in self.models.values()):
            return rows
        own = {self.models[side][0]: self.pair}
        return rows.replace(
            {"model": own} | ({} if self.runs[side].manifest.scored else {"source": own})
        )

    def _words(self, row: Any) -> Words:
        kind = "damage" if row["under"] in DAMAGE else "attack"
        return describe(self.runs["after"], kind, row["under"])

    def _readable_smallest(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"smallest attack": f"{self._words(row).name} ({row['under']})"}
            | {
                side: f"{row[side]:.3g}".replace("inf", "∞").replace("nan", "-")
                for side in self.runs
            }
            | _tested(row)
            for row in self.smallest.to_dict("records")
        )

    def _under(self, row: Any) -> str:
        if row["kind"] == BUDGET:
            is_budgeted = row["budget"] != NONE
            return f"attacks within {row['budget']}" if is_budgeted else "attacks of no budget"
        if row["kind"] == ATTACK:
            source = "" if row["source"] == row["model"] else f", made on {row['source']}"
            adaptive = ", adaptive" if row["attacker"] == "adaptive" else ""
            budget = "" if row["budget"] == NONE else f", {row['budget']}"
            return row["under"] + budget + adaptive + source
        if row["kind"] == THREAT:
            return self._words(row).title
        if row["kind"] == BENCHMARK:
            return part_of(row["under"], row["sets"])
        return row["under"] or "clean clouds"

    def _readable(self, rows: pd.DataFrame) -> pd.DataFrame:
        table = pd.DataFrame(
            {
                "model": row["model"] + behind(row),
                "on": self._under(row),
                "before": number(row["before"], scale=100),
                "after": number(row["after"], scale=100),
                "change": f"{100 * row['change']:+.1f}",
            }
            | (_tested(row) if self.is_paired else {})
            for row in rows.to_dict("records")
        )
        return table.drop(columns="model") if (table["model"] == self.pair).all() else table

    def _sentence(self, row: Any) -> str:
        subject = f"{self._figure} on {self._under(row)}"
        if row["kind"] == THREAT:
            subject = f"{self._figure} under {self._words(row).name}"
        if row["kind"] == BUDGET and row["budget"] != NONE:
            is_worst = accuracy_name(*self.runs.values()) == "worst case"
            name = (
                f"Worst-case {self._metric}" if is_worst else f"{self._figure} under these attacks"
            )
            subject = f"{name} within {row['budget']}"
        if row["model"] != self.pair or behind(row):
            model = "" if row["model"] == self.pair else f" for {row['model']}"
            subject += model + behind(row)
        before, after = (
            f"{row[side]:.1%}" + f" for {name}" * (row["model"] == self.pair)
            for side, name in self.names.items()
        )
        text = f"{subject} went from {before} to {after}"
        if not self.is_paired:
            return f"{text}."
        if not row["gained"] + row["lost"]:
            return f"{subject} stayed at {row['after']:.1%}."
        verdict = f"{_word(row)}, by more than chance" if row["is_real"] else "this could be chance"
        counts = f"{row['gained']} of {row['clouds']} clouds gained and {row['lost']} lost"
        return f"{text}: {verdict} ({counts}; p is {_p(row)})."

    def headlines(self) -> list[str]:
        """A sentence a figure or, if there are many, one for them all and the real changes."""
        rows = self.overall
        if len(rows) <= _SENTENCES:
            return [self._sentence(row) for row in rows.to_dict("records")]
        if not self.is_paired:
            return []
        real = rows[rows["is_real"]].sort_values("change", key=abs, ascending=False)
        figures = "figures" if self._segments else "accuracies"
        better, worse = (real["change"] > 0).sum(), (real["change"] < 0).sum()
        return [
            f"From {self.names['before']} to {self.names['after']}, {better} of {len(rows)} "
            f"{figures} got better and {worse} got worse, by more than chance.",
            *(self._sentence(row) for row in real.head(_SENTENCES - 1).to_dict("records")),
        ]

    def doubts(self) -> list[str]:
        before, after = (run.manifest for run in self.runs.values())
        doubts = [f"{self.names[side]}: {d}" for side, run in self.runs.items() for d in run.doubts]
        if before.model_labelled or after.model_labelled:
            doubts.append("With no labels, accuracy is agreement with a model's clean predictions.")
        if not self.is_paired:
            doubts.append(
                "The two runs used different clouds or labels, so no change can be tested against "
                "chance. Give both the same data, limit, points and seed."
            )
        attacks = [{(e.attack, e.through) for e in own.adversarial_sets} for own in (before, after)]
        if before.audit and after.audit:
            if before.audit.version != after.audit.version:
                doubts.append("The two audits are of different versions, and so do not compare.")
        elif all(attacks) and attacks[0] != attacks[1]:
            doubts.append(
                "The two runs used different attacks, so their accuracies within a budget do not "
                "compare."
            )
        elif all(attacks) and before.targeted != after.targeted:
            doubts.append("Only one run's attacks had targets, so their accuracies do not compare.")
        elif len(_suite_versions(before) | _suite_versions(after)) > 1:
            doubts.append(
                "The two runs used different versions of the standard suite, which may explain a "
                "change. Repeat the older run."
            )
        return doubts

    @property
    def title(self) -> str:
        return f"{self.names['after']}, compared with {self.names['before']}"

    @property
    def _sides(self) -> str:
        return " ".join(
            f"{side.capitalize()}: {self.names[side]}; {subject_line(run)}."
            for side, run in self.runs.items()
        )

    @property
    def _legend(self) -> str:
        test = _POINT_TEST if self._segments else _TEST
        return _CHANGE.format(self._metric) + test * self.is_paired

    def __repr__(self) -> str:
        rows = self.overall
        if (rows["kind"] == CLEAN).all():  # Scored sets have no figure for a whole budget.
            rows = pd.concat([rows, self.attacks])
        table = self._readable(rows)
        parts: list[Any] = [self._sides, table, self._legend]
        if len(self.smallest):
            parts += [self._readable_smallest(), _SMALLEST]
        return "\n\n".join(
            textwrap.fill(part, 100, break_on_hyphens=False)
            if isinstance(part, str)
            else part.to_string(index=False)
            for part in [*parts, *self.headlines(), *(f"Doubt: {own}" for own in self.doubts())]
        )

    def _sections(self) -> Iterator[Any]:
        from . import charts  # matplotlib is slow to import.
        from .sections import Section

        if len(self.overall):
            table = self._readable(self.overall)
            section = Section("Overall", self._legend, tables={"overall": table})
            if len(table) <= _MOST_BARS:
                labels = table["on"] + ("\n" + table["model"] if "model" in table else "")
                colours = {"before": charts.NOISE, "after": charts.BLUE}
                bars = {side: (f"{side}: {self.names[side]}", colours[side]) for side in colours}
                chart = charts.paired_bars(self.overall, list(labels), bars, f"{self._figure}, %")
                section.figures["overall"] = chart
            yield section
        if len(self.smallest):
            tables = {"smallest": self._readable_smallest()}
            yield Section("The smallest attack", _SMALLEST, tables=tables)
        if len(self.attacks):
            text = "Each attack alone: the clouds that are right both when clean and when attacked."
            if self._segments:
                text = "Each attack alone: the lower of each cloud's clean and attacked IoU."
            tables = {"attacks": self._readable(self.attacks).rename(columns={"on": "attack"})}
            yield Section("Attacks", f"{text} {_CHANGE.format(self._metric)}", tables=tables)
        if len(self.corruptions):
            text = "Each corruption, over the severities that both runs have."
            sets = pd.concat(map(self._severities, self.runs))
            yield Section(
                "Corruptions",
                f"{text} {_CHANGE.format(self._metric)}",
                {"accuracy_by_severity": charts.accuracy_by_severity(sets)},
                {
                    "corruptions": self._readable(self.corruptions).rename(
                        columns={"on": "corruption"}
                    )
                },
            )

    def _severities(self, side: str) -> pd.DataFrame:
        """Those of the first seed."""
        sets = self.runs[side].corruptions
        sets = sets[sets["corruption"].isin(self.corruptions["under"])]
        sets = sets[sets["model"].isin(self.models[side]) & (sets["seed"] == sets["seed"].iloc[0])]
        names = [f"{side}: {row['model']}{behind(row)}" for row in sets.to_dict("records")]
        return sets.assign(model=names)

    def html(self) -> str:
        """One self-contained page."""
        from . import page

        sections = list(self._sections())
        return page.render(
            sections,
            {name: page.drawn(figure, "png") for name, figure in page.figures_of(sections).items()},
            title=self.title,
            subject=self._sides,
            headlines=self.headlines(),
            doubts=self.doubts(),
            synthetic=any(run.manifest.data.synthetic for run in self.runs.values()),
        )


def _suite_versions(manifest: Manifest) -> set[Any]:
    suites = {entry.attack for entry in manifest.sets if entry.is_suite}
    return {manifest.settings.get(name, {}).get("version") for name in suites}


def _tested(row: Any) -> dict[str, Any]:
    return {"verdict": _word(row), "gained": row["gained"], "lost": row["lost"], "p": _p(row)}


def _p(row: Any) -> str:
    return "<0.001" if row["p"] < 0.001 else f"{row['p']:.3f}"


def _word(row: Any) -> str:
    if row["is_real"]:
        return "better" if row.get("change", row["gained"] - row["lost"]) > 0 else "worse"
    return "could be chance" if row["gained"] + row["lost"] else "the same"
