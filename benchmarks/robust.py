"""A model's accuracy within each of the budgets that hardening aims at, and within all of them.

The clouds are a plain random sample, so that classes count as they do in the whole split.
"""

import torch
from timing import parser

import pointprobe as pp
from pointprobe.data.drawing import grid
from pointprobe.training.hardening import default_budgets

options = parser(__doc__)
options.add_argument("--split", default="test")
options.add_argument("--clouds", type=int, default=250)
options.add_argument("--save", help="a file for the clouds, and which of them stand")
options.add_argument("--picture", help="a PNG file of some that stand within every budget")
options.set_defaults(models=["robust"])
given = options.parse_args()
data = pp.load_data(given.data, given.split)
order = torch.randperm(len(data), generator=torch.Generator().manual_seed(0))
data = data.select(order[: given.clouds].numpy())
print(f"{len(data)} clouds of {len(data.labels.unique())} classes")

for name in given.models:
    model = pp.load_model(name)
    clouds = {"clean": data.points}
    stands = {"clean": model(data.points).argmax(dim=1) == data.labels}
    for budget in default_budgets(data.points.shape[1]):
        result = pp.attacks.Standard()(model, data.points, data.labels, budget=budget)
        clouds[str(budget)], stands[str(budget)] = result.points, stands["clean"] & ~result.success
    stands["all three"] = torch.stack(list(stands.values())).all(dim=0)
    print(
        name, *(f"{threat} {own.double().mean():.1%}" for threat, own in stands.items()), sep=", "
    )

if given.save:
    torch.save({"labels": data.labels, "clouds": clouds, "stands": stands}, given.save)
if given.picture:
    rows = stands["all three"].nonzero()[:, 0].tolist()
    shown = list({int(data.labels[row]): row for row in rows}.values())[:5]
    figure = grid({threat: [own[row] for row in shown] for threat, own in clouds.items()})
    figure.savefig(given.picture, dpi=110)
