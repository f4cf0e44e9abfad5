"""The standard suite beside the union of every attack that fits the budget.

The union holds the suite, so each other attack runs only on the clouds that the suite left
standing. Its time on the fallen ones is measured on a few of them.
"""

import time

from timing import parser

import pointprobe as pp
from pointprobe.attacks import ATTACKS
from pointprobe.attacks.core.budgets import parse_budget
from pointprobe.attacks.methods.learned import LearnedAttack
from pointprobe.data.shapes import CLASS_NAMES

options = parser(__doc__)
options.add_argument("--budget", type=parse_budget, default="linf=0.04")
options.add_argument("--split", default="test")
options.add_argument("--limit", type=int, default=100)
options.add_argument("--timed", type=int, default=2, help="fallen clouds to time the others on")
given = options.parse_args()
data = pp.load_data(given.data, given.split, given.limit, classes=CLASS_NAMES)


def timed(attack, model, rows):
    if not len(rows):
        return rows.bool(), 0.0
    start = time.process_time()
    success = attack(model, data.points[rows], data.labels[rows], budget=given.budget).success
    return success, (time.process_time() - start) / len(rows)


for name in given.models:
    model = pp.load_model(name)
    (right,) = (model(data.points).argmax(dim=1) == data.labels).nonzero(as_tuple=True)
    broken, suite_seconds = timed(pp.attacks.Standard(), model, right)
    standing, fallen = right[~broken], right[broken]
    print(f"{name}: {len(right)} right, {len(standing)} after the suite", flush=True)
    union, total = set(standing.tolist()), 0.0
    for kind in ATTACKS.values():
        fits = isinstance(given.budget, kind.budget_kinds)
        if fits and not issubclass(kind, LearnedAttack | pp.attacks.Standard):
            success, seconds = timed(kind(), model, standing)
            sample = fallen[:: max(len(fallen) // given.timed, 1)][: given.timed]
            total += seconds * len(standing) + timed(kind(), model, sample)[1] * len(fallen)
            union -= set(standing[success].tolist())
            print(f"  {kind.name} also breaks {standing[success].tolist()}", flush=True)
    share = suite_seconds * len(right) / total
    print(
        f"{name}: {len(union)} of {len(data)} after all; the suite takes {share:.3f} of their time"
    )
