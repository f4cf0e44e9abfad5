"""The figures that the report derives from a run's rows. Rates are fractions."""

import pandas as pd

from ..pipeline.manifest import NONE
from ..pipeline.rates import broken_within, survivors, unions, within
from ..pipeline.results import Results


def norm_of(budgets: pd.Series) -> pd.Series:
    """With any unit, since budgets in different units share no axis."""
    return budgets.str.replace(r"=.*\d([cm]?m)$", r" in \1", regex=True).str.partition("=")[0]


def epsilon_of(budgets: pd.Series) -> pd.Series:
    return pd.to_numeric(budgets.str.partition("=")[2].str.rstrip("cm"), errors="coerce")


def undefended(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["defense"] == NONE]


def is_transfer(rows: pd.DataFrame) -> pd.Series:
    return rows["evaluated_on"] != rows["victim"]


def with_strongest(results: Results) -> pd.DataFrame:
    """``unions``, with the attack that alone leaves the fewest clouds standing.

    Its clouds count wherever they are within the budget. A tie goes to the one of least distortion.
    """
    if results.unions.empty:
        return results.unions
    strongest = []
    for keys, rows in unions(results.clouds):
        names = rows["attack"].where(
            rows["attacker"] == "oblivious", rows["attack"] + " (adaptive)"
        )
        names = names.where(~is_transfer(rows), names + " made on " + rows["victim"])
        if "overlaps" in rows:
            falls = (rows["clean_iou"] - rows["iou"])[within(rows, keys["budget"])[0]]
            totals = falls.groupby([names, rows["cloud"]]).max().groupby(level=0).sum()
            strongest.append(totals.idxmax() if (totals > 0).any() else None)
            continue
        is_lost = broken_within(rows, keys["budget"], with_controls=False) & rows["clean_correct"]
        lost = rows[is_lost].groupby(names[is_lost]).agg({"cloud": "nunique", "l2": "mean"})
        ranked = lost.sort_values(["cloud", "l2"], ascending=[False, True])
        strongest.append(ranked.index[0] if len(ranked) else None)
    return results.unions.assign(strongest=strongest)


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


def defences(results: Results) -> pd.DataFrame:
    """Each victim's clean accuracy and attack success behind each defence, averaged over seeds."""
    rows = results.summary[~is_transfer(results.summary)]
    if (rows["defense"] == NONE).all():
        return pd.DataFrame()
    # Up to 0.4.0, an adaptive form had no oblivious rows of its own to stand beside.
    twins = set(rows.loc[rows["attacker"] == "oblivious", "attack"])
    unpaired = [entry for entry in results.manifest.sets if entry.attack not in twins]
    forms = {entry.form_of: entry.attack for entry in unpaired if entry.form_of}
    keys = ["victim", "form", "budget", "defense"]
    rows = rows.assign(form=rows["attack"].replace(forms))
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


def by_class(results: Results) -> pd.DataFrame:
    """Each victim's clean and worst-case accuracy on each class, without a defence."""
    if results.worst_case.empty:
        return pd.DataFrame()
    rows = pd.concat(
        survivors(own, keys["budget"]).assign(**keys)
        for keys, own in unions(undefended(results.clouds))
        if keys["budget"] != NONE
    )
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


def setting_sweep(results: Results) -> tuple[str, pd.DataFrame] | None:
    """If three or more attacks differ in one number alone: its name, and rows with its value."""
    rows = undefended(results.summary)
    known = results.manifest.settings
    labels = [label for label in rows["attack"].unique() if label in known]
    settings = pd.DataFrame([known[label] for label in labels], index=labels)
    varied = [name for name in settings if settings[name].nunique(dropna=False) > 1]
    if len(labels) < 3 or len(varied) != 1 or settings[varied[0]].dtype.kind not in "if":
        return None
    return varied[0], rows.assign(value=rows["attack"].map(settings[varied[0]]))
