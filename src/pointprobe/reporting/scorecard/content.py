"""What the scorecard says, whichever way it is shown."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from ...pipeline.manifest import NONE, Evaluator
from ...pipeline.mious import metric_of
from ...pipeline.results import Results
from ...pipeline.threats import CLEAN
from ...studies.checks import OBLIVIOUS
from ...wording import counted
from ..analysis import epsilon_of, norm_of
from .advice import Advice, advice
from .words import Words, breaking_point, describe, listed

# The least share of the clean accuracy that each grade leaves.
_GRADES = {"holds": 0.9, "weakens": 0.5, "breaks": 0.0}
# Had a model lost over a tenth, a smaller sample could well show no loss: 0.9 ** 30 is 4%.
_FEWEST_TO_HOLD = 30
_WEAKEST = 3
# With more models than this, they are the rows of a table.
MOST_COLUMNS = 4


class Figure(NamedTuple):
    """One model's accuracy under one threat, in %."""

    value: float
    low: float
    high: float
    # Empty for the clean clouds, and where the run is no evidence of robustness.
    grade: str
    breaking_point: str

    @property
    def interval(self) -> str:
        return f"[{self.low:.0f}, {self.high:.0f}]"


class Threat(NamedTuple):
    kind: str
    key: str
    words: Words
    figures: dict[Evaluator, Figure]

    @property
    def tag(self) -> str:
        """Its short name, as options and tables have it."""
        return "no budget" if self.key == NONE else self.key


@dataclass(frozen=True)
class Scorecard:
    # What each is called. The pictures, the classes and the advice are for the first.
    models: dict[Evaluator, str]
    references: list[str]
    threats: list[Threat]
    verdict: str
    legend: str
    weakest: str
    advice: list[Advice]
    segments: bool

    @classmethod
    def of(cls, results: Results) -> "Scorecard | None":
        if (table := results.scorecard).empty:
            return None
        table = table[~table["threat"].isin(_skipped_budgets(results))]
        models = _models(results)
        rows, metric = table.to_dict("records"), metric_of(table)
        clean = {_evaluator(row): row[metric] for row in rows if row["kind"] == CLEAN}
        threats = [
            Threat(
                kind,
                key,
                describe(results, kind, key),
                {
                    _evaluator(row): _figure(results, row, clean[_evaluator(row)])
                    for row in group.to_dict("records")
                },
            )
            for (kind, key), group in table.groupby(["kind", "threat"], sort=False)
        ]
        first = next(iter(models))
        return cls(
            models,
            _references(results),
            threats,
            _verdict(results, models, threats),
            _legend(results, threats, len(table) < len(results.scorecard)),
            _weakest(results, first, len(models) > 1),
            advice(results.manifest, _of(table, first)),
            results.manifest.segmentation is not None,
        )

    @property
    def first(self) -> Evaluator:
        return next(iter(self.models))


def _evaluator(row: Any) -> Evaluator:
    return Evaluator(row["model"], row["defense"])


def _of(rows: pd.DataFrame, evaluator: Evaluator) -> pd.DataFrame:
    return rows[(rows["model"] == evaluator.model) & (rows["defense"] == evaluator.defense)]


def _skipped_budgets(results: Results) -> list[str]:
    """All but the smallest, the middle and the largest of each kind."""
    if results.manifest.audit or results.clouds.empty:
        return []
    budgets, skipped = results.clouds["budget"].drop_duplicates(), []
    for _, own in budgets.groupby(norm_of(budgets)):
        ordered = own.sort_values(key=epsilon_of).tolist()
        skipped += [b for b in ordered[1:-1] if b != ordered[len(ordered) // 2]]
    return skipped


def _references(results: Results) -> list[str]:
    return list(results.manifest.models)[1:] if results.manifest.audit else []


def _models(results: Results) -> dict[Evaluator, str]:
    tested, found = results.manifest.subjects, {}
    order = {
        name: place for place, name in enumerate(dict.fromkeys([*tested, *results.manifest.models]))
    }
    evaluators = dict.fromkeys(map(_evaluator, results.scorecard.to_dict("records")))
    for evaluator in sorted(evaluators, key=lambda own: order.get(own.model, len(order))):
        name = evaluator.model + (f" behind {evaluator.defense}" if evaluator.is_defended else "")
        if evaluator.model not in tested and len(results.clouds) and not results.manifest.audit:
            name += " (transfer)"
        found[evaluator] = name
    return found


def _figure(results: Results, row: Any, clean: float) -> Figure:
    manifest, metric = results.manifest, metric_of(results.scorecard)
    grade = next(name for name, least in _GRADES.items() if row[metric] >= least * clean - 1e-9)
    is_weak = manifest.targeted or (OBLIVIOUS in manifest.doubts and row["defense"] != NONE)
    is_unsure = manifest.faults or (is_weak and row["kind"] == "attack")
    is_small = grade == "holds" and row["clouds"] < _FEWEST_TO_HOLD
    if row["kind"] == CLEAN or not clean or is_small or (is_unsure and grade != "breaks"):
        grade = ""
    value, low, high = (100 * row[metric + end] for end in ("", "_low", "_high"))
    return Figure(value, low, high, grade, breaking_point(row, manifest.audit))


def _verdict(results: Results, models: dict[Evaluator, str], threats: list[Threat]) -> str:
    manifest, tested = results.manifest, results.manifest.subjects
    own = [evaluator for evaluator in models if evaluator.model in tested]
    (clean, *others), sentences = threats, []
    if manifest.model_labelled:
        sentences.append(
            f"The data has no labels, so {manifest.metric} here means agreement with the clean "
            f"predictions of {tested[0]}."
        )
    else:
        span = _span([clean.figures[evaluator].value for evaluator in own])
        sentences.append(_when_clean(own, models, span, manifest.segmentation is not None))
    for kind, scope in (("damage", "Under everyday damage"), ("attack", "Under attack")):
        found = {
            evaluator: values
            for evaluator in own
            if (
                values := {
                    threat.words.name: round(threat.figures[evaluator].value)
                    for threat in others
                    if threat.kind == kind and evaluator in threat.figures
                }
            )
        }
        if len(found) == 1:
            ((evaluator, values),) = found.items()
            subject = "it" if len(own) == 1 else models[evaluator]
            sentences.append(
                f"{scope} {subject} gets {_span(list(values.values()))}{_worst(values)}."
            )
        elif found:
            lowest = {
                models[evaluator]: min(values.values()) for evaluator, values in found.items()
            }
            fall = "it falls" if len({own.model for own in found}) == 1 else "they fall"
            sentences.append(f"{scope} {fall} to {_span(list(lowest.values()))}{_best(lowest)}.")
    if manifest.segmentation and (goal := manifest.segmentation.goal):
        rows = _of(results.summary.rename(columns={"evaluated_on": "model"}), own[0])
        row = rows.loc[rows["left"].idxmin()]
        fate = f"are taken for {goal.target}" if goal.target else "lose their label"
        sentences.append(
            f"Under the strongest attack, {1 - row['left']:.0%} of the points of {goal.hide} "
            f"{fate}, against {1 - row['clean_left']:.0%} when clean."
        )
    if references := _references(results):
        which = "a bundled model" if len(references) == 1 else "bundled models"
        sentences.append(f"For reference, {which} faced the same clouds: {listed(references)}.")
    return " ".join(sentences)


def _when_clean(
    own: list[Evaluator], models: dict[Evaluator, str], span: str, segments: bool
) -> str:
    count, subject = len({evaluator.model for evaluator in own}), models[own[0]]
    if len(own) > 1:
        subject = own[0].model if count == 1 else f"These {count} models"
    has, gets = ("has", "gets") if count == 1 else ("have", "get")
    figure = f"{gets} {span} of the clean clouds right"
    if segments:
        figure = f"{has} an mIoU of {span} on the clean clouds"
    return f"{subject} {figure}{', with or without a defence' if len(own) > count else ''}."


def _span(values: list[float]) -> str:
    low, high = round(min(values)), round(max(values))
    return f"{low}%" if low == high else f"{low}% to {high}%"


def _worst(values: dict[str, int]) -> str:
    names = [name for name, value in values.items() if value == min(values.values())]
    return "" if len(names) == len(values) else f", and does least well against {listed(names)}"


def _best(values: dict[str, int]) -> str:
    names = [name for name, value in values.items() if value == max(values.values())]
    return "" if len(names) == len(values) else f"; the highest is for {listed(names, 2)}"


def _legend(results: Results, threats: list[Threat], is_cut: bool) -> str:
    manifest, figures = results.manifest, [f for t in threats for f in t.figures.values()]
    is_attacked, has_others = (
        len(results.clouds) > 0,
        len(manifest.models) > len(results.manifest.subjects),
    )
    clouds = counted(results.scorecard["clouds"].max(), "cloud")
    sentences = {
        f"Each figure is the share of {clouds} that the model gets right [and its 95% "
        "interval].": not manifest.segmentation,
        f"Each figure is the mIoU of {clouds} [and its 95% interval]: the overlap between "
        "predicted and true labels, averaged over each cloud's classes and then over the "
        "clouds.": manifest.segmentation,
        f"It is the mean over {len(manifest.seeds)} seeds.": len(manifest.seeds) > 1,
        f"A model holds if it keeps 90% of its clean {manifest.metric} on at least "
        f"{_FEWEST_TO_HOLD} clouds, and breaks if it loses more than half.": any(
            figure.grade for figure in figures
        ),
        "The radius is that of the sphere around the object.": any(
            "radius" in threat.words.title for threat in threats
        ),
        "“Half of the clouds” counts those that are right when clean.": any(
            figure.breaking_point for figure in figures
        ),
        "Transfer: that model is shown the clouds that were made to fool another.": has_others
        and is_attacked
        and not manifest.audit,
        "“Behind” names a defence that the clouds pass through first.": bool(manifest.defenses),
        "A stronger attack may lower the figures.": is_attacked,
        "The report's tables have the budgets between these.": is_cut,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def _weakest(results: Results, evaluator: Evaluator, is_named: bool) -> str:
    """Empty where no class does worse than another."""
    rows = _of(results.standing, evaluator)
    classes = rows[rows["kind"] != CLEAN].groupby("label", sort=False)
    table = classes.agg(accuracy=("right", "mean"), clouds=("cloud", "nunique"))
    table = table[table["accuracy"] < table["accuracy"].max()]
    table = table.sort_values(["accuracy", "clouds"], ascending=[True, False], kind="stable")
    names = [
        f"{row.Index} {row.accuracy:.0%} ({counted(row.clouds, 'cloud')})"
        for row in table.head(_WEAKEST).itertuples()
    ]
    figure = "mIoU" if results.manifest.segmentation else "mean accuracy"
    whose = f" of {evaluator.model}" if is_named else ""
    return (
        f"Weakest classes{whose}, by {figure} over these threats: {listed(names)}." if names else ""
    )
