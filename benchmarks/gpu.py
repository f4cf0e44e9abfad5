"""Check and time everything on a CUDA card, within ten minutes. Exits with 1 if a check fails.

`--device cpu --clouds 2` rehearses it. A part that would start after the time is up is skipped.
"""

import sys
import tempfile
import time
import traceback
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from features import SHORT, learned_weights
from textbook import Textbook
from timing import best_per_cloud, clouds, gradient_step, parser

import pointprobe as pp
from pointprobe.attacks.methods.learned import LearnedAttack
from pointprobe.models.modes import frozen
from pointprobe.studies.papers import paper_study
from pointprobe.training.recipes import RECIPES

options = parser(__doc__)
options.add_argument("--device", default="cuda")
options.add_argument("--clouds", type=int, default=250)
options.add_argument("--only", nargs="+", default=[""], help="the beginnings of the parts' titles")
options.add_argument("--minutes", type=float, default=8, help="after which no part starts")
given = options.parse_args()
data, device, folder = clouds(given.data, given.clouds), given.device, Path(tempfile.mkdtemp())


def milliseconds(model, sizes, low_precision=False):
    """Of a gradient step a cloud, at the best of the batch ``sizes``."""

    def frozen_step(points):
        with frozen(model), pp.geometry.low_precision(low_precision):
            gradient_step(model, points)

    points = data.points.to(device)
    if points.is_cpu:
        sizes = [len(points)]
    points = points[torch.arange(max(sizes)) % len(points)]
    return 1000 * best_per_cloud(frozen_step, points, sizes, 3)[0]


def step(name):
    model = pp.load_model(name).to(device)
    theirs = milliseconds(Textbook(name, model), (64, 128) if "msg" in name else (128, 256))
    exact, rounded = (milliseconds(model, (256, 1024), is_low) for is_low in (False, True))
    return (
        f"textbook {theirs:.3f} ms a cloud; float32 {exact:.3f}, {theirs / exact:.1f} times as "
        f"fast; 16 bits {rounded:.3f}, {theirs / rounded:.1f} times"
    )


def verdicts(name):
    """The smallest successful iterates lie nearest to the boundary."""
    attack, model = pp.attacks.Adv3D(steps=20, rounds=1), pp.load_model(name).to(device)
    result = attack(model, data.points, data.labels, budget=pp.Linf(0.18))
    agreement = (model.cpu()(result.points).argmax(1) == result.predictions).double().mean()
    assert agreement >= 0.99, f"the CPU agrees on only {agreement:.1%}"
    return f"the CPU agrees on {agreement:.1%}"


def attacks_and_defences():
    weights, few = learned_weights(folder), data.select(slice(2))
    attacks = [
        kind(
            **{key: value for key, value in SHORT.items() if key in kind.model_fields},
            **{"weights": weights[name]} if issubclass(kind, LearnedAttack) else {},
        )
        for name, kind in pp.attacks.ATTACKS.items()
    ]
    settings = {"device": device, "check": False}
    rows = len(pp.evaluate("pointnet", few, attacks=attacks, **settings).summary)
    defended = pp.evaluate(
        "pointnet", few, attacks=["fgsm"], defenses=list(pp.defenses.DEFENSES), **settings
    )
    return f"{rows + len(defended.summary)} rows"


def training(name):
    victim = "pointnet" if RECIPES[name].needs_victim else None
    path = folder / f"trained-{name}.safetensors"
    halves = replace(data, point_labels=data.points[..., 2] > 0)  # For the segmenter.
    pp.train(name, halves, path, victim=victim, epochs=1, device=device)
    return "one epoch"


def generation():
    real = pp.load_data("shapes", limit=8, classes=["chair"])
    settings = {"samples": 8, "settings": {"epochs": 1, "batch_size": 4}, "device": device}
    report = pp.generate("pointnet", real, "chair", folder / "generated", **settings)
    return next(report.headlines())


def table_1():
    study = paper_study("transfer", given.data, given.clouds, given.models, None, None)
    study = study.changed(grid=[b.changed(budgets=["linf=0.18", "linf=0.45"]) for b in study.grid])
    return f"{len(pp.run_study(study, folder / 'table', device=device).summary)} rows"


parts = {
    f"{f.__name__} {name}": partial(f, name) for f in (step, verdicts) for name in given.models
}
parts |= {"attacks and defences": attacks_and_defences, "generation": generation}
parts |= {f"training {name}": partial(training, name) for name in RECIPES}
parts |= {"table 1": table_1}
began, failed = time.monotonic(), False
for title, part in parts.items():
    if not title.startswith(tuple(given.only)):
        continue
    start = time.monotonic()
    try:
        outcome = part() if start - began < 60 * given.minutes else "skipped: no time left"
    except Exception:
        outcome, failed = f"FAILED\n{traceback.format_exc()}", True
    print(f"{title} ({time.monotonic() - start:.0f} s): {outcome}", flush=True)
sys.exit(failed)
