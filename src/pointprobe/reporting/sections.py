"""What the report says, in order. The page and the saved tables and figures are made from this."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.text import Text

from ..pipeline.manifest import AuditRecord
from ..pipeline.results import Results
from ..pipeline.threats import CLEAN
from . import analysis, audit_charts, charts, corruption_tables, pictures, published
from .segmentation import class_table
from .tables import (
    LEGEND,
    accuracy_name,
    legend,
    number,
    percentages,
    readable,
    readable_worst_case,
)

_MOST_BARS, _PICTURED_SETS = 16, 3


@dataclass
class Section:
    title: str
    text: str
    figures: dict[str, Figure] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def words(self) -> str:
        """Those of its text and its figures."""
        labels = (text for figure in self.figures.values() for text in figure.findobj(Text))
        return "\n".join([self.title, self.text, *(label.get_text() for label in labels)])


def sections(results: Results) -> Iterator[Section]:
    if results.manifest.segmentation and len(results.clouds):
        yield from _point_sections(results)
    elif results.manifest.audit:
        yield from _audit_sections(results, results.manifest.audit)
    elif len(results.clouds):
        yield from _attack_sections(results)
    if len(sets := results.corruptions):
        names = [corruption_tables.model_name(row, results) for row in sets.to_dict("records")]
        yield Section(
            "Corruptions",
            f"{corruption_tables.legend(results)} Upright lines are 95% intervals.",
            {"accuracy_by_severity": charts.accuracy_by_severity(sets.assign(model=names))},
            {
                "corruption_scores": corruption_tables.readable_scores(results),
                "accuracy_by_severity": corruption_tables.by_severity(results),
            },
        )


def _point_sections(results: Results) -> Iterator[Section]:
    summary, worst = results.summary, results.worst_case
    if len(worst):
        yield Section(
            "mIoU against budget",
            "In %, with 95% intervals as upright lines and in brackets. Each cloud counts with its "
            "lowest IoU: clean, or after any attack or noise control within the budget. Any thin "
            "lines are single attacks. A stronger attack may lower the figure.",
            {"miou_by_budget": charts.accuracy_by_budget(worst, summary, accuracy_name(results))},
            {"worst_case": readable_worst_case(results)},
        )
    attacks = Section("Attacks", legend(results), tables={"attacks": readable(summary)})
    if len(summary) <= _MOST_BARS:
        attacks.figures["attacks"] = charts.success_bars(summary)
    yield attacks
    if len(worst) and len(classes := class_table(results)):
        table = percentages(classes, {name: name for name in classes.columns[2:]})
        yield Section(
            "By class",
            "IoU in %, clean and under the attacks within each budget, without a defence.",
            tables={"by_class": table},
        )


def _audit_sections(results: Results, audit: AuditRecord) -> Iterator[Section]:
    if results.smallest_budgets.empty:
        return
    yield Section(
        "Accuracy against the size of the attack",
        "A search looked for the smallest change that fools the model on each cloud. The curves "
        "count the clouds that are right when clean and that no change up to a size has broken. "
        "The band is the 95% interval. The search is weaker than the standard suite, which "
        "follows it only at the scorecard's sizes of move, so the true curves may be lower.",
        {"accuracy_by_size": audit_charts.accuracy_by_size(results.smallest_budgets, audit)},
    )
    yield Section(
        "By class",
        f"The accuracy of {results.manifest.victims[0]} in %, under each threat of the scorecard, "
        "with the weakest classes first. A class of few clouds gives only a hint.",
        tables={"by_class": _audited_classes(results)},
    )


def _audited_classes(results: Results) -> pd.DataFrame:
    rows = results.standing[results.standing["model"] == results.manifest.victims[0]]
    table = rows.pivot_table("right", "label", "threat", sort=False)
    table = table.loc[table.drop(columns=CLEAN).mean(axis=1).sort_values(kind="stable").index]
    table = table.map(lambda value: number(value, 0, 100))
    table.insert(0, "clouds", rows.groupby("label")["cloud"].nunique())
    return table.rename_axis(index="class", columns=None).reset_index()


def _attack_sections(results: Results) -> Iterator[Section]:
    summary, worst = results.summary, results.worst_case
    if len(worst):
        yield Section(
            "Accuracy against budget",
            "In %, with 95% intervals as upright lines and in brackets. A cloud counts as right "
            "only if it is right when clean, and after every attack and noise control within the "
            "budget. Any thin lines are single attacks. A stronger attack may lower the figure.",
            {
                "accuracy_by_budget": charts.accuracy_by_budget(
                    worst, summary, accuracy_name(results)
                )
            },
            {"worst_case": readable_worst_case(results)},
        )
    if tables := published.readable(results):
        yield Section("Beside the AdvPC paper", published.LEGEND, tables=tables)

    text = (
        f"An attack succeeds on a cloud if it fools the model that the column “on” names. {LEGEND}"
    )
    attacks = Section("Attacks", text, tables={"attacks": readable(summary)})
    if len(summary) <= _MOST_BARS:
        attacks.figures["success"] = charts.success_bars(summary)
    if analysis.undefended(summary)["mean_l2"].notna().any():
        attacks.figures["success_by_distortion"] = charts.success_by_distortion(summary)
    if sweep := analysis.setting_sweep(results):
        attacks.figures[f"success_by_{sweep[0]}"] = charts.setting_lines(*sweep)
    yield attacks

    yield from _transfer(summary)
    if len(defences := analysis.defences(results)):
        headings = {"clean_accuracy": "clean", "noise_success": "noise"}
        yield Section(
            "Defences",
            "Behind each defence, in % of all clouds: the clean accuracy, and the success of the "
            "oblivious attack (bars), of the adaptive one and of the noise control. Success means "
            "that the model is fooled. Judge a defence by the higher of the two attacks.",
            {"defenses": charts.defence_bars(defences)},
            {
                "defenses": percentages(
                    defences, headings | {n: n for n in ("oblivious", "adaptive")}
                )
            },
        )
    if len(classes := analysis.by_class(results)):
        yield Section(
            "By class",
            "Accuracy in %, clean and under the attacks within each budget, without a defence.",
            tables={"by_class": _class_table(classes)},
        )
    if len(rebuilt := analysis.reconstructions(results.clouds)):
        headings = {"wrong": "wrong when rebuilt", "as_before": "of those, as before"}
        yield Section(
            "After the auto-encoder",
            "How the victim classifies the attacked clouds once AdvPC's auto-encoder has rebuilt "
            "them, in % over all budgets; and how many mistakes are the one it made before.",
            tables={"reconstructions": percentages(rebuilt, headings)},
        )


def examples(results: Results) -> dict[str, Figure]:
    """Still pictures of the first sets, for documents; the page has the viewer."""
    if results.manifest.segmentation:
        keys = [key for key in results.predictions if key in results.sets.entries]
        return {
            f"examples_{place}": pictures.segmented(
                results.sets[key], pictures.own_rows(results, key), results.predictions[key]
            )
            for place, key in enumerate(keys[:_PICTURED_SETS], 1)
        }
    return {
        f"examples_{place}": pictures.examples(results.sets[key], pictures.own_rows(results, key))
        for place, key in enumerate(list(results.sets)[:_PICTURED_SETS], 1)
    }


def readable_transfer(summary: pd.DataFrame) -> pd.DataFrame:
    table = analysis.transferability(summary)
    if table.empty:
        return table
    table = table.assign(L2=[number(value, 2) for value in table.pop("mean_l2")])
    headings = {"success": "on the victim", "transfer": "transfer", "noise_transfer": "noise"}
    return percentages(table, headings)


def _transfer(summary: pd.DataFrame) -> Iterator[Section]:
    if not (found := analysis.transfer_matrices(summary)):
        return
    section = Section(
        "Transfer",
        "An attack transfers if clouds made on one model fool another. Success is the % of all "
        "clouds that fool a model; the heat maps average it over the budgets. In the table, "
        "transfer is the mean over pairs of different models, and noise is that of the noise "
        "control. Averaged over the budgets too, it is the AdvPC paper's transferability score.",
        {"transfer_matrices": charts.matrices(found)},
    )
    if len(table := readable_transfer(summary)):
        section.tables["transfer"] = table
    rows = analysis.undefended(summary)
    for norm, group in rows.groupby(analysis.norm_of(rows["budget"]), sort=False):
        if group["budget"].nunique() > 2:
            section.figures[f"transfer_by_{norm}"] = charts.success_by_budget(group, norm)
    yield section


def _class_table(classes: pd.DataFrame) -> pd.DataFrame:
    keys = ["victim", "label", "clouds", "clean_accuracy"]
    budgets = list(classes["budget"].unique())
    wide = classes.pivot_table("robust_accuracy", keys, "budget", sort=False)[budgets].reset_index()
    wide = percentages(wide, {"clean_accuracy": "clean"} | {budget: budget for budget in budgets})
    return wide.rename(columns={"label": "class"}).rename_axis(columns=None)
