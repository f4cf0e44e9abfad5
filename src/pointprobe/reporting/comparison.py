"""Two runs side by side, such as before and after hardening."""

import pandas as pd

from ..errors import InputError
from ..pipeline.rates import ROW_KEYS
from ..pipeline.results import Results
from .tables import accuracy_name, behind, percentage, subject_line


class Comparison:
    """Models are matched by name or, where each run attacked only one, with each other."""

    def __init__(self, before: Results, after: Results) -> None:
        self.runs = {"before": before, "after": after}
        self.is_single = all(len(run.manifest.victims) == 1 for run in self.runs.values())
        self.name = accuracy_name(before, after)
        is_worst = self.name == "worst case"
        self.title = "Worst-case accuracy" if is_worst else "Under these attacks, the accuracy"
        if before.worst_case.empty or after.worst_case.empty:
            raise InputError("only runs of attacks with budgets can be compared")
        self.worst_case = self._joined(
            "worst_case", ["victim", "budget", "defense"], "robust_accuracy"
        )
        if self.worst_case.empty:
            raise InputError("the two runs share no model and budget")
        keys = [key for key in ROW_KEYS if key != "seed"]
        self.attacks = self._joined("summary", keys, "success")

    def _joined(self, table: str, keys: list[str], rate: str) -> pd.DataFrame:
        """Over each run's first seed."""
        sides = []
        for side, run in self.runs.items():
            rows = getattr(run, table).drop_duplicates(keys)
            if self.is_single:
                own = {run.manifest.victims[0]: "the model"}
                rows = rows.replace({key: own for key in ("victim", "evaluated_on") if key in keys})
            records = rows.to_dict("records")
            shown = {
                f"clean {side}": [percentage(row, "clean_accuracy") for row in records],
                side: [percentage(row, rate, interval=True) for row in records],
                f"{side} value": rows[rate],
            }
            sides.append(rows[keys].assign(**shown))
        joined = sides[0].merge(sides[1], on=keys)
        change = 100 * (joined.pop("after value") - joined.pop("before value"))
        joined = joined[[*keys, "clean before", "clean after", "before", "after"]]
        return joined.assign(change=change.map("{:+.1f}".format))

    def headlines(self) -> list[str]:
        return [
            f"{self.title} of {row['victim']}{behind(row)} within {row['budget']} went from "
            f"{row['before'].split()[0]}% to {row['after'].split()[0]}%, and clean accuracy from "
            f"{row['clean before']}% to {row['clean after']}%."
            for row in self.worst_case.head(6).to_dict("records")
        ]

    def doubts(self) -> list[str]:
        before, after = self.runs.values()
        doubts = [
            f"{side.capitalize()}: {d}" for side, run in self.runs.items() for d in run.doubts
        ]
        if before.manifest.data.sha256 != after.manifest.data.sha256:
            doubts.append("The two runs used different clouds.")
        if set(before.summary["attack"]) != set(after.summary["attack"]):
            doubts.append(
                "The two runs used different attacks, so their accuracies do not compare."
            )
        return doubts

    def __str__(self) -> str:
        lines = [*self.headlines(), *(f"Doubt: {doubt}" for doubt in self.doubts())]
        return "\n".join([self.worst_case.to_string(index=False), "", *lines])

    def html(self) -> str:
        from . import charts, page  # matplotlib is slow to import.
        from .sections import Section

        def named(table: str) -> pd.DataFrame:
            parts = []
            for side, run in self.runs.items():
                rows = getattr(run, table)
                models = [key for key in ("victim", "evaluated_on") if key in rows]
                parts.append(rows.assign(**{key: f"{side}: " + rows[key] for key in models}))
            return pd.concat(parts, ignore_index=True)

        worst = Section(
            self.title,
            "In %, with 95% intervals.",
            {
                "accuracy": charts.accuracy_by_budget(
                    named("worst_case"), named("summary"), self.name
                )
            },
            {"worst_case": self.worst_case},
        )
        attacks = Section(
            "Attacks", "Success in %, with 95% intervals.", tables={"attacks": self.attacks}
        )
        before, after = self.runs.values()
        return page.render(
            [worst, attacks] if len(self.attacks) else [worst],
            {"accuracy": page.drawn(worst.figures["accuracy"], "png")},
            title="Before and after",
            subject=f"Before: {subject_line(before)}. After: {subject_line(after)}.",
            headlines=self.headlines(),
            doubts=self.doubts(),
            synthetic=any(run.manifest.data.synthetic for run in self.runs.values()),
        )
