"""The same search over settings for AdvPC+ and for the strongest baselines.

Each attack has eight candidates of 60 passes: four optimisers, with two values of a setting of its
own. At each budget all are tried on 10 validation clouds, and the best two on 20 more. PointNet is
attacked, and PointNet++ SSG and DGCNN judge. The score is the lowest of three means, without a
defence and behind two, of a smoothed error: the sigmoid of the best wrong class's lead.
"""

import argparse
from itertools import product
from pathlib import Path

import pandas as pd
import torch
from contest import (
    BUDGETS,
    SEARCH_DEFENSES,
    attack_named,
    interleaved,
    load_defense,
    network,
    ranked,
)

from pointprobe.attacks.core.budgets import parse_budget
from pointprobe.attacks.core.criteria import Untargeted

OPTIMISERS = [
    "update=adam,learning_rate=0.01,decay=false",
    "update=adam,learning_rate=0.03,decay=true",
    "update=steepest,learning_rate=18,momentum=0.9,decay=true",
    "update=steepest,learning_rate=9,momentum=0.5,decay=true",
]
# No budget bounds HiT-ADV's own variables, so it has no steepest step.
ONLY_ADAM = [*OPTIMISERS[:2], "learning_rate=0.05,decay=false", "learning_rate=0.1,decay=true"]
OWN_SETTINGS = {
    "pgd": ["steps=60", "steps=60,loss=margin"],
    "3d-adv": ["steps=60", "steps=60,loss=lead"],
    "knn": ["steps=60", "steps=60,penalty_weight=250,neighbour_weight=50"],
    "si-adv": ["steps=60,kappa=30", "steps=60,loss=cross-entropy"],
    "geoa3": ["steps=60", "steps=60,loss=lead,kappa=30"],
    "hit-adv": ["steps=60", "steps=60,recentre=true"],
    "ss-aof": ["steps=30,frequencies=40", "steps=30,frequencies=15"],
    "mi-fgm": ["steps=60", "steps=60,loss=margin"],
    "advpc": ["steps=30,gamma=0.25", "steps=30,gamma=0.6"],
    "aof": ["steps=30,frequencies=100", "steps=30,frequencies=40"],
    "ss-attack": ["steps=30,loss=margin,gamma=0.25", "steps=30,loss=margin,gamma=0.6"],
    "pf-attack": ["steps=20,direction=normal", "steps=20,direction=any"],
    "ops": ["steps=10,samples=5", "steps=20,samples=2"],
    "advpc-plus": ["guide_weight=0.5", "guide_weight=0.8"],
    "advpc-plus,guide=none": ["steps=30,smoothing=0.3", "steps=30,smoothing=0.8"],
}
# Each stage's clouds, and how many candidates it tries.
STAGES = [(slice(0, 10), 8), (slice(10, 30), 2)]


def candidates(name):
    pairs = product(OWN_SETTINGS[name], ONLY_ADAM if name == "hit-adv" else OPTIMISERS)
    return [f"{name},rounds=1,keep=last,{own},{optimiser}" for own, optimiser in pairs]


def smoothed_errors(text, budget, data):
    source, *judges = map(network, ["pointnet", "pointnet2-ssg", "dgcnn"])
    points = attack_named(text)(source, data.points, data.labels, budget=budget).points
    for defense in SEARCH_DEFENSES:
        shown = points if defense == "none" else load_defense(defense)(points)
        margins = torch.cat([Untargeted(data.labels).margin(judge(shown)) for judge in judges])
        yield defense, round(100 * (-margins).sigmoid().mean().item(), 2)


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", default="modelnet40-aligned")
    options.add_argument("--attacks", nargs="+", default=list(OWN_SETTINGS), choices=OWN_SETTINGS)
    options.add_argument("--out", type=Path, default="tuning.csv", help="continued if it exists")
    given = options.parse_args()
    data = interleaved(given.data, "validation", STAGES[-1][0].stop)
    rows = pd.read_csv(given.out).to_dict("records") if given.out.exists() else []
    for name, budget in product(given.attacks, BUDGETS):
        key, left = {"attack": name, "budget": budget}, candidates(name)
        for stage, (span, count) in enumerate(STAGES, 1):
            part = data.select(span)
            for text in left[:count]:
                row = key | {"stage": stage, "clouds": len(part), "candidate": text}
                if not any(row.items() <= old.items() for old in rows):
                    rows.append(row | dict(smoothed_errors(text, parse_budget(budget), part)))
                    pd.DataFrame(rows).to_csv(given.out, index=False)
            scores = ranked([r for r in rows if key.items() <= r.items() and r["stage"] <= stage])
            left = list(scores.index)
        print(f"{budget:10} {scores.iloc[0]:5.1f}  {left[0]}", flush=True)


if __name__ == "__main__":
    main()
