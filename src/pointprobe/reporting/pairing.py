"""Two runs' verdicts on the same clouds, and how their accuracies differ."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..corruptions.registry import benchmark_of
from ..pipeline.curves import median
from ..pipeline.manifest import NONE
from ..pipeline.rates import ROW_KEYS, merit, survivors, unions
from ..pipeline.results import Results
from ..pipeline.threats import audited, damage_of
from .significance import beyond_chance, paired_p_value, sampled_p_value

CLEAN, BUDGET, BENCHMARK, ATTACK, CORRUPTION = (
    "clean",
    "budget",
    "benchmark",
    "attack",
    "corruption",
)
# Of an audit's scorecard.
THREAT = "threat"
# What a figure is of. ``under`` is a budget, a benchmark, an attack or a corruption, by ``kind``.
KEYS = ["kind", "model", "defense", "under", "budget", "source", "attacker"]
# Of which a figure may hold several for each cloud.
_VERSIONS = ["seed", "set"]
# Two searches that end within this share of each other found the same size.
_SAME_SIZE = 0.02


def verdicts(run: Results) -> pd.DataFrame:
    """A row for each version of each cloud of each figure, and whether the model is ``right``.

    For a segmenter, that is its IoU.
    """
    columns = [*KEYS, *_VERSIONS, "cloud", "right"]
    parts = [part.reindex(columns=columns, fill_value="") for part in _verdicts(run)]
    rows = pd.concat(parts, ignore_index=True).dropna(subset="right").astype({"right": float})
    # A cloud with several targets is right if it is right under all of them.
    return rows.groupby(columns[:-1], sort=False)["right"].min().reset_index()


def _verdicts(run: Results) -> Iterator[pd.DataFrame]:
    attacked, corrupted = run.clouds, run.corrupted
    if len(attacked):
        attacked = attacked.assign(model=attacked["evaluated_on"])
    for rows in (attacked, corrupted):
        if len(rows):
            clean = rows.drop_duplicates(["model", "defense", "seed", "cloud"])
            own = clean[["model", "defense", "seed", "cloud"]]
            yield own.assign(kind=CLEAN, right=merit(clean, "clean_"))
    for keys, rows in unions(run.clouds) if len(run.unions) and not run.manifest.audit else ():
        found = survivors(rows, keys["budget"]).reset_index().assign(**keys)
        yield found.assign(kind=BUDGET, model=keys["victim"], right=found["survives"])
    if audit := run.manifest.audit:
        for rows in audited(audit, run.clouds):  # Transfer compares only from one surrogate.
            source = np.where(rows["threat"] == "transfer", str(audit.surrogate), "")
            yield rows.assign(
                kind=THREAT, under=rows["threat"], source=source, seed=run.manifest.seeds[0]
            )
    elif len(attacked):
        # A scored set may have no clean clouds.
        right = np.fmin(merit(attacked), merit(attacked, "clean_"))
        rows = attacked[[*ROW_KEYS, "model", "cloud"]]
        yield rows.assign(kind=ATTACK, under=rows["attack"], source=rows["victim"], right=right)
    if len(corrupted):
        names = corrupted["corruption"]
        rows = corrupted.assign(
            right=merit(corrupted), set=names + corrupted["severity"].astype(str)
        )
        if audit:
            yield rows.assign(kind=THREAT, under=names.map(damage_of))
        yield rows.assign(kind=BENCHMARK, under=names.map(lambda name: benchmark_of(name) or NONE))
        yield rows.assign(kind=CORRUPTION, under=names)


def differences(before: pd.DataFrame, after: pd.DataFrame, is_paired: bool) -> pd.DataFrame:
    """A row for each figure of both sides' ``verdicts``, over the versions that both have.

    If the clouds are the same on both sides, it counts those ``gained`` and ``lost``, and tests.
    """
    if not set(before["seed"]) & set(after["seed"]):  # Match them in their order.
        before, after = (rows.assign(seed=rows["seed"].factorize()[0]) for rows in (before, after))
    versions = [rows[KEYS + _VERSIONS].drop_duplicates() for rows in (before, after)]
    shared = versions[0].merge(versions[1])
    earlier, later = (
        dict(iter(rows.merge(shared).groupby(KEYS, sort=False))) for rows in (before, after)
    )
    table = []
    for keys, then in earlier.items():
        now = later[keys]
        row = dict(zip(KEYS, keys, strict=True))
        row |= {"before": then["right"].mean(), "after": now["right"].mean(), "p": np.nan}
        if is_paired:
            gains = now.groupby("cloud")["right"].sum() - then.groupby("cloud")["right"].sum()
            row |= {"gained": (gains > 0).sum(), "lost": (gains < 0).sum(), "clouds": len(gains)}
            is_whole = (gains == gains.round()).all()
            row["p"] = (paired_p_value if is_whole else sampled_p_value)(gains.to_numpy())
        table.append(row | {"sets": then["set"].nunique()})
    return pd.DataFrame(table)


def judged(rows: pd.DataFrame) -> pd.DataFrame:
    """With the ``change`` in accuracy, and whether it ``is_real`` among this many tests."""
    return rows.assign(change=rows["after"] - rows["before"], is_real=beyond_chance(rows["p"]))


def smallest_differences(before: Results, after: Results) -> pd.DataFrame:
    """For two audits of the same clouds: how the smallest attack that breaks a cloud changed.

    ``before`` and ``after`` are medians. A cloud is gained if it now takes a larger attack.
    """
    sizes = [
        run.smallest_budgets[run.smallest_budgets["model"] == run.manifest.victims[0]]
        for run in (before, after)
    ]
    table = []
    for threat, rows in (
        sizes[0].merge(sizes[1], on=["threat", "cloud"]).groupby("threat", sort=False)
    ):
        then, now = rows["smallest_x"], rows["smallest_y"]
        is_moved = ~np.isclose(then, now, rtol=_SAME_SIZE, atol=0)
        gained, lost = (now > then) & is_moved, (now < then) & is_moved
        table.append(
            {
                "under": threat,
                "before": median(then).value,
                "after": median(now).value,
                "gained": gained.sum(),
                "lost": lost.sum(),
                "clouds": len(rows),
                "p": paired_p_value(gained.to_numpy(int) - lost.to_numpy(int)),
            }
        )
    found = pd.DataFrame(table)
    return found.assign(is_real=beyond_chance(found["p"])) if table else found
