"""The figures that the report derives from a run's rows. Rates are fractions."""

import pandas as pd

from ..studies.evaluation import Evaluation
from ..studies.rates import survivors


def norm_of(budgets: pd.Series) -> pd.Series:
    return budgets.str.partition("=")[0]


def epsilon_of(budgets: pd.Series) -> pd.Series:
    return pd.to_numeric(budgets.str.partition("=")[2], errors="coerce")


def undefended(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["defense"] == "none"]


def is_transfer(rows: pd.DataFrame) -> pd.Series:
    return rows["evaluated_on"] != rows["victim"]


def with_strongest(evaluation: Evaluation) -> pd.DataFrame:
    """``worst_case``, with the attack that alone leaves the fewest clouds standing.

    A tie goes to the one of least distortion.
    """
    worst, summary = evaluation.worst_case, evaluation.summary
    if worst.empty:
        return worst
    keys = ["victim", "budget", "defense", "seed"]
    names = summary["attack"].where(
        summary["attacker"] == "oblivious", summary["attack"] + " (adaptive)"
    )
    names = names.where(~is_transfer(summary), names + " made on " + summary["victim"])
    rows = summary.assign(victim=summary["evaluated_on"], strongest=names)
    best = rows.sort_values(["robust_accuracy", "mean_l2"]).drop_duplicates(keys)
    return worst.merge(best[[*keys, "strongest"]], on=keys, how="left")


def transferability(summary: pd.DataFrame) -> pd.DataFrame:
    """For each attack and budget, the means over victims and over pairs of different models.

    Where a norm has several budgets, a last row averages them: the AdvPC paper's score.
    """
    rows = undefended(summary)
    keys = ["attack", "budget"]
    own = rows[~is_transfer(rows)].groupby(keys, sort=False)[["success", "mean_l2"]].mean()
    others = rows[is_transfer(rows)].groupby(keys, sort=False)[["success", "noise_success"]].mean()
    table = own.join(others.set_axis(["transfer", "noise_transfer"], axis=1), how="inner")
    table = table.reset_index()
    if table.empty:
        return table
    parts = []
    for (attack, norm), group in table.groupby(["attack", norm_of(table["budget"])], sort=False):
        parts.append(group)
        if len(group) > 1:
            mean = {"attack": attack, "budget": f"{norm}, mean of {len(group)}"}
            parts.append(pd.DataFrame([mean | dict(group.drop(columns=keys).mean())]))
    return pd.concat(parts, ignore_index=True)


def transfer_matrices(summary: pd.DataFrame) -> dict[tuple[str, str], pd.DataFrame]:
    """By norm and attack: success [victim, evaluated on], averaged over budgets and seeds."""
    rows = undefended(summary)
    if not is_transfer(rows).any():
        return {}
    models = list(dict.fromkeys([*rows["victim"], *rows["evaluated_on"]]))
    by_norm = rows.sort_values("budget", key=norm_of, ascending=False, kind="stable")
    return {
        key: group.pivot_table("success", "victim", "evaluated_on").reindex(
            index=group["victim"].unique(), columns=models
        )
        for key, group in by_norm.groupby([norm_of(by_norm["budget"]), "attack"], sort=False)
    }


def defences(summary: pd.DataFrame) -> pd.DataFrame:
    """Each victim's clean accuracy and attack success behind each defence, averaged over seeds."""
    rows = summary[~is_transfer(summary)]
    if (rows["defense"] == "none").all():
        return pd.DataFrame()
    # An attack's adaptive form differs only in keeping its strongest iterate.
    forms = rows["attack"].str.replace(",keep=strongest", "")
    keys = ["victim", "form", "budget", "defense"]
    rows = rows.assign(form=forms)
    adaptive = rows[rows["attacker"] == "adaptive"].groupby(keys)["success"].mean()
    columns = ["clean_accuracy", "success", "noise_success"]
    oblivious = rows[rows["attacker"] == "oblivious"].groupby([*keys, "attack"], sort=False)
    table = oblivious[columns].mean().reset_index().rename(columns={"success": "oblivious"})
    table = table.join(adaptive.rename("adaptive"), on=keys)
    return table[
        [
            "victim",
            "attack",
            "budget",
            "defense",
            "clean_accuracy",
            "oblivious",
            "adaptive",
            "noise_success",
        ]
    ]


def by_class(evaluation: Evaluation) -> pd.DataFrame:
    """Each victim's clean and worst-case accuracy on each class, without a defence."""
    if evaluation.worst_case.empty:
        return pd.DataFrame()
    rows = pd.concat(t.assign(**keys) for keys, t in survivors(undefended(evaluation.clouds)))
    grouped = rows.groupby(["victim", "budget", "label"], sort=False)
    table = grouped.agg(
        clouds=("survives", "size"),
        clean_accuracy=("clean_correct", "mean"),
        robust_accuracy=("survives", "mean"),
    )
    return table.assign(clouds=table["clouds"] // rows["seed"].nunique()).reset_index()


def reconstructions(clouds: pd.DataFrame) -> pd.DataFrame:
    """How often the victim is wrong on the auto-encoder's reconstruction, and how."""
    table = []
    for (victim, attack), rows in clouds[clouds["rebuilt_prediction"].notna()].groupby(
        ["victim", "attack"], sort=False
    ):
        wrong = rows[rows["rebuilt_prediction"] != rows["label"]]
        pairs = wrong.value_counts(["label", "rebuilt_prediction"]).head(4)
        table.append(
            {
                "victim": victim,
                "attack": attack,
                "wrong": len(wrong) / len(rows),
                "as_before": (wrong["rebuilt_prediction"] == wrong["prediction"]).mean(),
                "commonest": "; ".join(f"{a} as {b} ({n})" for (a, b), n in pairs.items()),
            }
        )
    return pd.DataFrame(table)


def setting_sweep(evaluation: Evaluation) -> tuple[str, pd.DataFrame] | None:
    """If three or more attacks differ in one number alone: its name, and rows with its value."""
    rows = undefended(evaluation.summary)
    known = evaluation.settings.get("settings", {})
    labels = [label for label in rows["attack"].unique() if label in known]
    settings = pd.DataFrame([known[label] for label in labels], index=labels)
    varied = [name for name in settings if settings[name].nunique(dropna=False) > 1]
    if len(labels) < 3 or len(varied) != 1 or settings[varied[0]].dtype.kind not in "if":
        return None
    return varied[0], rows.assign(value=rows["attack"].map(settings[varied[0]]))
