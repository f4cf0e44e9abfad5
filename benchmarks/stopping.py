"""What stopping early costs: each attack beside its own full schedule, on the same clouds."""

from itertools import product

from timing import CLASSIFIERS, clouds, parser

import pointprobe as pp


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--attacks", nargs="+", default=["advpc", "3d-adv", "knn"])
    arguments.add_argument("--budgets", nargs="+", default=["linf=0.18", "l2=1.8"])
    arguments.add_argument("--limit", type=int, default=100)
    arguments.add_argument("--under", help="keep the runs in this folder, and resume them")
    options = arguments.parse_args()
    data = clouds(options.data, options.limit)
    print(f"{len(data)} clouds; early / full")
    for name, attack in product(options.models, options.attacks):
        report = pp.evaluate(
            name,
            data,
            attacks=[attack, f"{attack},full_schedule=true"],
            budgets=options.budgets,
            transfer=[other for other in CLASSIFIERS if other != name],
            under=options.under,
        )
        for budget, both in report.clouds.groupby("budget", sort=False):
            runs = [rows for _, rows in both.groupby("attack", sort=False)]
            own = [rows[rows["evaluated_on"] == name] for rows in runs]
            others = [rows[rows["evaluated_on"] != name] for rows in runs]
            figures = {
                "success": [100 * rows["success"].mean() for rows in own],
                "transfer": [100 * rows["success"].mean() for rows in others],
                **{key: [rows[key].median() for rows in own] for key in ("l2", "linf", "chamfer")},
                "steps": [rows["steps"].mean() for rows in own],
            }
            cells = [f"{key} {early:.4g} / {full:.4g}" for key, (early, full) in figures.items()]
            print(name, attack, budget, *cells, sep="   ", flush=True)


if __name__ == "__main__":
    main()
