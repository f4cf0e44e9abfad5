"""What stopping early costs: each attack beside its own full schedule, on the same clouds."""

from itertools import product

from timing import clouds, parser

import pointprobe as pp


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--attacks", nargs="+", default=["advpc", "3d-adv", "knn"])
    arguments.add_argument("--budgets", nargs="+", default=["linf=0.18", "l2=1.8"])
    arguments.add_argument("--transfer", nargs="+", help="default: the other bundled classifiers")
    arguments.add_argument("--limit", type=int, default=100)
    options = arguments.parse_args()
    data = clouds(options.data, options.limit)
    print(f"{len(data)} clouds; early / full")
    for name, attack, budget in product(options.models, options.attacks, options.budgets):
        others = [
            other for other in options.transfer or arguments.get_default("models") if other != name
        ]
        forms = [attack, f"{attack},full_schedule=true"]
        report = pp.evaluate(name, data, attacks=forms, budgets=[budget], transfer=others)
        runs = [rows for _, rows in report.clouds.groupby("attack", sort=False)]
        own = [rows[rows["evaluated_on"] == name] for rows in runs]
        figures = {
            "success": [100 * rows["success"].mean() for rows in own],
            "transfer": [
                100 * rows["success"][rows["evaluated_on"] != name].mean() for rows in runs
            ],
            **{key: [rows[key].median() for rows in own] for key in ("l2", "linf", "chamfer")},
            "steps": [rows["steps"].mean() for rows in own],
        }
        cells = [f"{key} {early:.4g} / {full:.4g}" for key, (early, full) in figures.items()]
        print(name, attack, budget, *cells, sep="   ", flush=True)


if __name__ == "__main__":
    main()
