"""Attacks side by side: success, transfer, transfer through SOR, distortion and time.

Each victim's clouds are tried on the other networks, and every figure is a mean over victims.
"""

import time

import pandas as pd
from timing import CLASSIFIERS, parser

import pointprobe as pp
from pointprobe.attacks.core.budgets import parse_budget
from pointprobe.attacks.registry import parse_attack
from pointprobe.data.shapes import CLASS_NAMES


def measure(attack, budgets, victim, judges, data):
    judges[victim](data.points[:1])  # Loads the kernels.
    start = time.process_time()
    results = attack.sweep(judges[victim], data.points, data.labels, budgets=budgets)
    seconds = (time.process_time() - start) / len(data)
    others = [model for name, model in judges.items() if name != victim]

    def transfer(points):
        wrong = [model(points).argmax(dim=1) != data.labels for model in others]
        return 100 * sum(flags.double().mean().item() for flags in wrong) / len(wrong)

    for budget, result in zip(budgets, results, strict=True):
        yield {
            "budget": str(budget),
            "victim": victim,
            "success": 100 * result.success.double().mean().item(),
            "transfer": transfer(result.points),
            "through sor": transfer(pp.load_defense("sor")(result.points)),
            "l2": result.distances["l2"].mean().item(),
            "linf": result.distances["linf"].mean().item(),
            "chamfer x1000": 1000 * result.distances["chamfer"].mean().item(),
            "hausdorff x1000": 1000 * result.distances["hausdorff"].mean().item(),
            "steps": result.steps.double().mean().item(),
            "core seconds": seconds,
        }


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--attacks", nargs="+", default=["advpc-plus", "advpc"])
    options.add_argument("--budgets", nargs="+", default=["l2=1.8", "points=100"])
    options.add_argument("--judges", nargs="+", default=CLASSIFIERS)
    options.add_argument("--split", default="test")
    options.add_argument("--limit", type=int, default=20)
    options.add_argument("--by-victim", action="store_true")
    options.add_argument("--deal", action="store_true", help="give each cloud to one victim")
    given = options.parse_args()
    data = pp.load_data(given.data, given.split, given.limit, classes=CLASS_NAMES)
    judges = {name: pp.load_model(name) for name in given.judges + given.models}
    for attack in map(parse_attack, given.attacks):
        budgets = attack.budgets_among(list(map(parse_budget, given.budgets)))
        rows = []
        for place, victim in enumerate(given.models):
            own = data.select(slice(place, None, len(given.models))) if given.deal else data
            rows += measure(attack, budgets, victim, judges, own)
        table = pd.DataFrame(rows).groupby(["budget", "victim"][: 1 + given.by_victim], sort=False)
        print(
            attack.label, table.mean(numeric_only=True).round(2).to_string(), sep="\n", flush=True
        )
