"""Accuracy under corruptions, as people read it."""

from typing import Any

import pandas as pd

from ..corruptions.registry import BENCHMARKS, SEVERITIES
from ..pipeline.corruption_rates import MODEL_KEYS, corruption_error
from ..pipeline.mious import metric_of
from ..pipeline.results import Results
from .tables import behind, number, percentage, without_constants

_LEGEND = "Accuracy is in % of all clouds, by severity."
_POINT_LEGEND = (
    "mIoU is in %, by severity, over the points that are left. Added ones are not scored."
)
_VIEWS = " For occlusion and lidar, a severity is a side to look from."
_ASSUMPTION = (
    " CE is the mean error over that of the published DGCNN, and mCE its mean over ModelNet-C's "
    "seven corruptions; relative mCE divides the falls from clean accuracy instead. Lower is "
    "better. They assume ModelNet40's test clouds at 1,024 points, and on other data only compare "
    "models with each other."
)


def model_name(row: Any, results: Results) -> str:
    seed = f" (seed {row['seed']})" if len(results.manifest.seeds) > 1 else ""
    return row["model"] + behind(row) + seed


def legend(results: Results) -> str:
    text = _POINT_LEGEND if results.manifest.segmentation else _LEGEND
    text += " Corruptions are no attacks, and count towards no worst case."
    if results.corruptions["corruption"].isin(["occlusion", "lidar"]).any():
        text += _VIEWS
    if results.corruption_scores["mce"].notna().any():
        text += _ASSUMPTION
    if results.manifest.model_labelled:
        labeller, metric = results.manifest.victims[0], results.manifest.metric
        text += f" With no labels, {metric} is agreement with the clean predictions of {labeller}."
    return text


def by_severity(results: Results) -> pd.DataFrame:
    """A row for each corruption and model."""
    sets, table = results.corruptions, []
    has_mce = results.corruption_scores["mce"].notna().any()
    for corruption, models in sets.groupby("corruption", sort=False):
        for _, group in models.groupby(MODEL_KEYS, sort=False):
            first, accuracy = group.iloc[0], group.set_index("severity")[metric_of(sets)]
            row = {
                "corruption": corruption,
                "model": model_name(first, results),
                "clean": percentage(first, f"clean_{metric_of(sets)}"),
                **{str(s): number(accuracy.get(s), scale=100) for s in SEVERITIES},
                "mean": number(accuracy.mean(), scale=100),
            }
            if has_mce:
                row["CE"] = number(corruption_error(corruption, accuracy), 2)
            table.append(row)
    return without_constants(pd.DataFrame(table), "model")


def _means(row: Any) -> dict[str, str]:
    if "clean_miou" in row:
        return {
            "clean": percentage(row, "clean_miou"),
            "mIoU": number(1 - row["mean_error"], scale=100),
        }
    return {"clean": percentage(row, "clean_accuracy"), "mean error": percentage(row, "mean_error")}


def readable_scores(results: Results) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "model": model_name(row, results),
            "under": _scope(row),
            **_means(row),
            "mCE": number(row["mce"], 3),
            "relative mCE": number(row["relative_mce"], 3),
        }
        for row in results.corruption_scores.to_dict("records")
    )
    return table.drop(columns=[n for n in ("mCE", "relative mCE") if (table[n] == "-").all()])


def headlines(results: Results) -> list[str]:
    """One for each model, defence and seed."""
    scores, lines = results.corruption_scores, []
    for _, group in scores.groupby(MODEL_KEYS, sort=False) if len(scores) else ():
        rows, found = group.to_dict("records"), []
        if results.manifest.segmentation:
            means = " and ".join(f"{1 - row['mean_error']:.1%} under {_scope(row)}" for row in rows)
            name, clean = model_name(rows[0], results), rows[0]["clean_miou"]
            lines.append(f"The mIoU of {name} is {means}, against {clean:.1%} on the clean clouds.")
            continue
        for row in rows:
            mce = f" (mCE {row['mce']:.3f})" if pd.notna(row["mce"]) else ""
            found.append(f"{row['mean_error']:.1%} under {_scope(row)}{mce}")
        name, error = model_name(rows[0], results), "error"
        if results.manifest.model_labelled:
            error = f"disagreement with the clean predictions of {results.manifest.victims[0]}"
        lines.append(
            f"The mean {error} of {name} is {' and '.join(found)}, against "
            f"{1 - rows[0]['clean_accuracy']:.1%} on the clean clouds."
        )
    return lines


def _scope(row: Any) -> str:
    return part_of(row["benchmark"], row["sets"])


def part_of(name: str, sets: int) -> str:
    """What this many sets of a benchmark are called."""
    if (benchmark := BENCHMARKS.get(name)) is None:
        return "the corruptions of no benchmark"
    whole = len(benchmark.corruptions) * len(SEVERITIES)
    return benchmark.title if sets == whole else f"{sets} of {benchmark.title}'s {whole} sets"
