"""The audit's curve of accuracy against budget, beside the standard suite at fixed budgets.

The suite runs where a third, and two thirds, of the clouds have fallen. A pass is one cloud through
a model. The search is measured alone: in an audit, the suite follows it at the stated budget.
"""

from itertools import product
from unittest.mock import patch

import torch
from timing import parser

import pointprobe as pp
from pointprobe.attacks import Task
from pointprobe.attacks.core.budgets import parse_budget
from pointprobe.attacks.smallest import FewestAdded, FewestDropped, SmallestMove

options = parser(__doc__)
options.add_argument("--budgets", nargs="+", default=["linf=0.3", "l2=8", "points=100"])
options.add_argument("--split", default="test")
options.add_argument("--limit", type=int, default=40)
given = options.parse_args()
data = pp.load_data(given.data, given.split, given.limit)


def counted(attack, model, budget):
    """The size at which each cloud fell, and the mean number of passes."""
    passes, logits = [], Task.logits

    def counting(task, points, *arguments, **keywords):
        passes.append(len(points))
        return logits(task, points, *arguments, **keywords)

    with patch.object(Task, "logits", counting):
        result = attack(model, clouds.points, clouds.labels, budget=budget)
    sizes = result.distances[budget.column].where(result.success, torch.inf)
    return sizes, sum(passes) / len(clouds)


for name, limit in product(given.models, map(parse_budget, given.budgets)):
    is_count = isinstance(limit, pp.Points)
    searches = [FewestAdded(), FewestDropped()] if is_count else [SmallestMove()]
    model = pp.load_model(name)
    clouds = data.select((model(data.points).argmax(dim=1) == data.labels).numpy())
    found, costs = zip(*(counted(search, model, limit) for search in searches), strict=True)
    smallest = torch.stack(found).amin(dim=0)
    print(f"{name}: {len(clouds)} clouds are right; the search takes {sum(costs):.0f} passes each")
    sizes = smallest.clamp(max=limit.epsilon).quantile(smallest.new_tensor([1 / 3, 2 / 3]))
    digits = ".0f" if is_count else ".2g"
    for size in dict.fromkeys(float(f"{size:{digits}}") for size in sizes):
        budget = type(limit)(size)
        fell_at, cost = counted(pp.attacks.Standard(), model, budget)
        curve, suite = smallest > size, fell_at.isinf()
        print(
            f"  at {budget}, {curve.sum()} stand on the curve, {suite.sum()} under the suite and "
            f"{(curve & suite).sum()} under both; the suite takes {cost:.0f} passes each",
            flush=True,
        )
