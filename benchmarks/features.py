"""Every attack, defence, metric and trainer at four sizes, on a model that is not ours.

Attacks take two steps, and the model's own time is left out, so that what remains is ours.
Times are milliseconds a cloud.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch
from timing import Timed, seconds
from tiny import Small

import pointprobe as pp
from pointprobe.attacks import ATTACKS
from pointprobe.attacks.methods.learned import LearnedAttack
from pointprobe.studies.generative import quality
from pointprobe.training.recipes import RECIPES

SHORT = {"steps": 2, "rounds": 1, "samples": 2, "draws": 2, "candidates": 2, "finishing_steps": 2}
SHORT |= {"points": 2, "queries": 2}


def learned_weights(folder):
    data = pp.load_data("shapes", "train", 10, points=64)
    paths = {}
    for attack, name in {
        "lg-gan": "lg-gan",
        "learned-ae": "learned-ae",
        "gan-prior": "r-gan",
    }.items():
        paths[attack] = folder / f"{name}.safetensors"
        victim = "pointnet" if RECIPES[name].needs_victim else None
        pp.train(name, data, paths[attack], victim=victim, epochs=1)
    return paths


def attack_jobs(folder):
    weights, model = learned_weights(folder), Timed(Small())
    for name, kind in ATTACKS.items():
        if kind is pp.attacks.Standard:  # It cannot be shortened.
            continue
        settings = {key: value for key, value in SHORT.items() if key in kind.model_fields}
        attack = kind(
            **settings | ({"weights": weights[name]} if issubclass(kind, LearnedAttack) else {})
        )
        budget = attack.budgets_among([pp.L2(1), pp.Points(4)])[0]

        def job(data, attack=attack, budget=budget):
            with torch.no_grad():
                labels = torch.cat([model.model(part) for part in data.points.split(8)]).argmax(1)
            model.seconds = 0
            return (
                seconds(lambda: attack(model, data.points, labels, budget=budget)) - model.seconds
            )

        yield name, job


def defense_jobs(_):
    for name in pp.defenses.DEFENSES:
        defense = pp.load_defense(name, **{"model": Small()} if name == "pointcvar" else {})
        yield name, lambda data, defense=defense: seconds(lambda: defense(data.points))


def metric_jobs(_):
    geometry = pp.geometry
    for metric in (geometry.chamfer, geometry.hausdorff, geometry.changed_points, quality.jsd):
        yield (
            metric.__name__,
            lambda data, f=metric: seconds(lambda: f(data.points, 0.99 * data.points)),
        )
    yield "features", lambda data: seconds(lambda: quality.pointnet_features(data.points))


def trainer_jobs(folder):
    for name in [*(name for name in RECIPES if name != "advgcgan-paper"), Small()]:

        def job(data, name=name):
            victim = Small() if isinstance(name, str) and RECIPES[name].needs_victim else None
            path = folder / f"{time.time_ns()}.safetensors"
            twice = data.select([0, 0]) if len(data) == 1 else data
            if name == "pointnet2-seg":
                twice = replace(twice, point_labels=[cloud[:, 2] > 0 for cloud in twice.points])
            return seconds(lambda: pp.train(name, twice, path, victim=victim, epochs=1))

        yield name if isinstance(name, str) else "own model", job


def run_jobs(folder):
    def job(data):
        out = folder / str(time.time_ns())
        return seconds(lambda: pp.evaluate(Small(), data, attacks=["fgsm"], out=out, check=False))

    yield "evaluate, with its report", job


KINDS = {
    "attacks": attack_jobs,
    "defenses": defense_jobs,
    "metrics": metric_jobs,
    "trainers": trainer_jobs,
    "runs": run_jobs,
}

if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--kinds", nargs="+", default=list(KINDS), choices=KINDS)
    options.add_argument("--only", nargs="+")
    options.add_argument("--sizes", nargs="+", default=["1x256", "2468x256", "1x10240", "8x10240"])
    given = options.parse_args()
    sets = {}
    for size in given.sizes:
        count, points = map(int, size.split("x"))
        sets[size] = pp.load_data("shapes", "train", count, points=points)
    warming = pp.load_data("shapes", "train", 2, points=64)
    with tempfile.TemporaryDirectory() as folder:
        for kind in given.kinds:
            rows = {}
            for name, job in KINDS[kind](Path(folder)):
                if not given.only or name in given.only:
                    job(warming)
                    rows[name] = {size: 1000 * job(data) / len(data) for size, data in sets.items()}
            print(kind, pd.DataFrame(rows).T.round(1).to_string(), sep="\n", flush=True)
