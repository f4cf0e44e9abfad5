"""How many clouds the standard suite leaves standing, and the passes that it spends on each.

A pass is one cloud through the model, with or without a gradient. The verdict counts too.
"""

import time
from collections import Counter
from unittest.mock import patch

import torch
from timing import parser

import pointprobe as pp
from pointprobe.attacks import ATTACKS, Task
from pointprobe.attacks.core.budgets import parse_budget
from pointprobe.attacks.methods.learned import LearnedAttack

options = parser(__doc__)
options.add_argument("--budget", type=parse_budget, default="linf=0.04")
options.add_argument("--split", default="test")
options.add_argument("--limit", type=int, default=100)
options.add_argument("--union", action="store_true", help="try every other attack on what stands")
options.add_argument("--save", help="a file for the last model's clouds, and which of them stand")
given = options.parse_args()
data = pp.load_data(given.data, given.split, given.limit)


def counted_suite(model):
    """The result, and each cloud's passes."""
    passes, logits = [], Task.logits

    def counting(task, points, rows=slice(None), **keywords):
        passes.extend(task.positions[rows].tolist())
        return logits(task, points, rows, **keywords)

    with patch.object(Task, "logits", counting):
        result = pp.attacks.Standard()(model, data.points, data.labels, budget=given.budget)
    counts = Counter(passes)
    return result, torch.tensor([counts[row] + 1 for row in range(len(data))]).float()


def after_every_attack(model, standing):
    for kind in ATTACKS.values():
        fits = isinstance(given.budget, kind.budget_kinds)
        if len(standing) and fits and not issubclass(kind, LearnedAttack | pp.attacks.Standard):
            points, labels = data.points[standing], data.labels[standing]
            success = kind()(model, points, labels, budget=given.budget).success
            print(f"  {kind.name} also breaks {standing[success].tolist()}", flush=True)
            standing = standing[~success]
    return standing


for name in given.models:
    model, start = pp.load_model(name), time.process_time()
    right = model(data.points).argmax(dim=1) == data.labels
    result, passes = counted_suite(model)
    stands = ~result.success
    print(
        f"{name} at {given.budget}: of {len(data)} clouds, {int(right.sum())} are right and "
        f"{int(stands.sum())} stand ({time.process_time() - start:.0f} CPU s)"
    )
    for kind, own in {"stands": passes[stands], "falls": passes[right & ~stands]}.items():
        if len(own):
            print(f"  a cloud that {kind}: {own.mean():.0f} passes, at most {own.max():.0f}")
    if given.save:
        saved = {"clean": data.points, "labels": data.labels, "points": result.points}
        torch.save(saved | {"stands": stands, "passes": passes}, given.save)
    if given.union:
        print(f"  {len(after_every_attack(model, stands.nonzero()[:, 0]))} stand after all")
