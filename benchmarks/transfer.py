"""How well attacks transfer between the bundled networks, without a defence and behind seven.

Clouds are dealt to the sources ten at a time, one of each class. The other networks judge them.
Clouds and verdicts are kept in --store, under the weights that made them, so a further attack,
judge or cloud costs only its own work. Empty the store after changing an attack's code.
"""

import argparse
import hashlib
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from contest import BUDGETS, attack_named, interleaved, load_defense, network, ranked
from matplotlib.figure import Figure

import pointprobe as pp
from pointprobe.attacks.core.budgets import parse_budget
from pointprobe.attacks.core.controls import matched_noise
from pointprobe.attacks.core.task import Task
from pointprobe.data.drawing import seen_from_above
from pointprobe.data.modelnet import CLASS_NAMES
from pointprobe.models.weights import weights_digest

NETWORKS = ["pointnet", "pointnet2-ssg", "dgcnn", "pointnet2-msg", "pct"]
DEFENSES = ["sor,k=2", "sor,k=5", "sor,k=10", "sor,k=50", "srs", "dup-net", "autoencoder"]
# The noise control, and the clouds with the 5% of their points that moved furthest put back.
CONTROLS = ["noise control", "furthest put back"]
DEAL = 10


@cache
def digest_of(name):
    return weights_digest(network(name).model)


class Batch:
    """Ten attacked clouds, and the verdicts on them so far."""

    def __init__(self, store, text, budget, source, data, seed):
        self.data, self.source = data, source
        attack = None if text == "clean" else attack_named(text)
        helpers = attack and [weights_digest(helper) for helper in attack.helpers().values()]
        made_by = attack and (attack.settings(), helpers, budget, digest_of(source), seed)
        key = repr((text.partition(",")[0], made_by, data.digest()))
        self.path = store / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.npz"
        if self.path.exists():
            self.arrays = dict(np.load(self.path))
        elif attack is None:
            self.arrays = {"points": data.points.numpy(), "passes": np.zeros(())}
        else:
            self.arrays = self._attacked(attack, parse_budget(budget), seed)
            np.savez(self.path, **self.arrays)
        self.points = torch.from_numpy(self.arrays["points"])

    def _attacked(self, attack, budget, seed):
        sizes, logits = [], Task.logits

        def counted(task, points, *rows, **options):
            sizes.append(len(points))
            return logits(task, points, *rows, **options)

        with patch.object(Task, "logits", counted):
            model, data = network(self.source), self.data
            result = attack(model, data.points, data.labels, budget=budget, seed=seed)
        return {"points": result.points.numpy(), "passes": np.array(sum(sizes) / len(data))}

    def shown(self, condition, row):
        clean, points = self.data.points[row], self.points[row]
        if condition == "noise control":
            return matched_noise(clean, points, np.random.default_rng(row))
        if condition == "furthest put back":
            moves = (points - clean).norm(dim=1, keepdim=True)
            return torch.where(moves > moves.quantile(0.95), clean, points)
        return points if condition == "none" else load_defense(condition)(points[None])[0]

    def predictions(self, condition, rows_by_judge):
        shown, found = cache(lambda row: self.shown(condition, row)), {}
        for judge, rows in rows_by_judge.items():
            classifier, digest = network(judge), digest_of(judge)
            known = self.arrays.setdefault(f"{digest} {condition}", np.full(len(self.data), -1))
            if missing := [row for row in rows if known[row] < 0]:
                points = torch.stack([shown(row) for row in missing])
                known[missing] = classifier.predict(points, self.data.select(missing)).numpy()
                np.savez(self.path, **self.arrays)
            found[judge] = known[rows]
        return found

    def distortion(self):
        clean, geometry = self.data.points, pp.geometry
        energy = (self.points - clean).square().sum(dim=2).sort(dim=1, descending=True).values
        furthest = energy[:, : energy.shape[1] // 20].sum(dim=1) / energy.sum(dim=1)
        return {
            "l2": geometry.l2(self.points, clean).mean().item(),
            "linf": geometry.linf(self.points, clean).mean().item(),
            "hausdorff x1000": 1000 * geometry.hausdorff(self.points, clean).mean().item(),
            "energy in the furthest 5%": 100 * furthest.nanmean().item(),
            "passes": self.arrays["passes"].item(),
        }


def verdicts(batch, turn, given):
    """One record for each cloud, judge and condition."""
    others, everything = [n for n in NETWORKS if n != batch.source], list(range(DEAL))
    judges = {
        judge: [row for row in everything if (row + turn - place) % len(others) < given.judges]
        for place, judge in enumerate(others)
        if judge not in given.without
    }
    asked = [(name, name, judges) for name in ["none", *DEFENSES, *CONTROLS * given.controls]]
    asked += [("own", "none", {batch.source: everything})]
    asked += [(name, "none", {spec: everything}) for name, spec in given.outside]
    for column, condition, rows_by_judge in asked:
        for judge, found in batch.predictions(condition, rows_by_judge).items():
            for row, prediction in zip(rows_by_judge[judge], found, strict=True):
                yield {
                    "column": column,
                    "pair": f"{batch.source} to {judge}",
                    "cloud": DEAL * turn + row,
                    "prediction": CLASS_NAMES[prediction],
                    "wrong": 100.0 * (prediction != batch.data.labels[row].item()),
                }


def summary(records, batches):
    rates = records.groupby("column", sort=False)["wrong"].mean()
    worst = rates[DEFENSES].idxmin()

    def half_interval(column):
        """Of 95%. Verdicts on one cloud go together, so it counts clouds."""
        return 1.96 * records[records["column"] == column].groupby("cloud")["wrong"].mean().sem()

    errors = records.query("column == 'none' and wrong > 0")["prediction"]
    return {
        "clouds": records["cloud"].nunique(),
        "verdicts": (records["column"] == "none").sum(),
        "undefended": rates["none"],
        "undefended ±": half_interval("none"),
        "worst": rates[worst],
        "worst ±": half_interval(worst),
        "worst defence": worst,
        **rates.drop("none"),
        "commonest wrong class": next(iter(errors.mode()), ""),
        "its share": 100 * errors.value_counts(normalize=True).max(),
        **pd.DataFrame([batch.distortion() for batch in batches]).mean(),
    }


def draw(rows, judge, path):
    """The first cloud of each class, unselected, under the class that ``judge`` gives it."""
    figure = Figure(figsize=(15, 1.75 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), DEAL, squeeze=False)
    for line, (title, batch) in zip(grid, rows.items(), strict=True):
        found = batch.predictions("none", {judge: list(range(DEAL))})[judge]
        for axes, cloud, label, seen in zip(
            line, batch.points, batch.data.labels, found, strict=True
        ):
            axes.scatter(*seen_from_above(cloud.numpy())[:2], s=1.6, c="#24466b", linewidths=0)
            axes.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), aspect="equal", xticks=[], yticks=[])
            axes.set_title(CLASS_NAMES[seen], color="#222" if seen == label else "#c0392b")
            axes.set_frame_on(False)
        line[0].set_ylabel(title.replace(" at ", "\n"))
    figure.savefig(path, dpi=100)


def settings_of(name, budget, tuning):
    if not name.startswith("tuned:"):
        return name
    trials = pd.read_csv(tuning).set_index(["attack", "budget"]).sort_index()
    return ranked(trials.loc[name.removeprefix("tuned:"), budget]).index[0]


def main():
    options = argparse.ArgumentParser(description=__doc__)
    add = options.add_argument
    add("attacks", nargs="+", help="as for `evaluate`; clean; or tuned:NAME, the search's best")
    add("--data", default="attack-set")
    add("--split", default="test")
    add("--limit", type=int, default=100, help="a multiple of ten")
    add("--budgets", nargs="+", default=BUDGETS)
    add("--sources", nargs="+", default=NETWORKS, choices=NETWORKS)
    add("--judges", type=int, default=4, help="how many of the other four judge each cloud")
    add("--without", nargs="+", default=[], help="networks that are to judge nothing")
    add("--controls", action="store_true", help=f"also judge: {', '.join(CONTROLS)}")
    add("--outside", nargs=2, action="append", default=[], metavar=("NAME", "MODEL"))
    add("--tuning", default=Path(__file__).parents[1] / "docs" / "tuning.csv")
    add("--store", type=Path, default="transfer-store")
    add("--out", help="a CSV file of the table")
    add("--pairs", help="a CSV file of each pair of a source and a judge")
    add("--picture", help="a PNG file of the first ten clouds, with DGCNN's classes")
    given = options.parse_args()
    given.store.mkdir(exist_ok=True, parents=True)
    data = interleaved(given.data, given.split, None).select(slice(given.limit))
    table, pairs, firsts = {}, {}, {}
    asked = [(n, "none" if n == "clean" else b) for n in given.attacks for b in given.budgets]
    for name, budget in dict.fromkeys(asked):
        text, batches, records = settings_of(name, budget, given.tuning), [], []
        for turn in range(len(data) // DEAL):
            source = given.sources[turn % len(given.sources)]
            part = data.select(slice(DEAL * turn, DEAL * (turn + 1)))
            batches.append(Batch(given.store, text, budget, source, part, turn))
            records += verdicts(batches[-1], turn, given)
        records = pd.DataFrame(records)
        row = table[name, budget, text] = summary(records, batches)
        between = records[records["column"].isin(["none", *DEFENSES])]
        pairs[name, budget] = between.pivot_table("wrong", "pair", "column")
        firsts[name if name == "clean" else f"{name} at {budget}"] = batches[0]
        print(f"{name} {budget}: {row['undefended']:.1f}, worst {row['worst']:.1f}", flush=True)
    table = pd.DataFrame(table.values(), pd.MultiIndex.from_tuples(table)).round(3)
    table = table.rename_axis(["attack", "budget", "settings"])
    print(table.to_csv(given.out) or "")
    if given.pairs:
        pd.concat(pairs, names=["attack", "budget"]).round(1).to_csv(given.pairs)
    if given.picture:
        draw(firsts, "dgcnn", given.picture)


if __name__ == "__main__":
    main()
