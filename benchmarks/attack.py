"""A finished `AdvPC()` at L∞ 0.18, beside the paper's schedule in textbook form.

The textbook's steps all cost the same, so its time is that of one step, times 2 × 200.
"""

import time

import torch
from textbook import Textbook
from timing import best_per_cloud, clouds, gradient_step, parser, seconds

import pointprobe as pp

PAPER_LINF = [0.01, 0.04, 0.05, 0.1, 0.18, 0.28, 0.35, 0.45, 0.6, 0.75]


def finished_attack(name, data):
    attack, model = pp.attacks.AdvPC(), pp.load_model(name)
    classifier, autoencoder = (
        Textbook(name, model),
        Textbook("autoencoder", pp.load_model("autoencoder")),
    )

    def textbook_step(batch):
        gradient_step(lambda x: classifier(x) + classifier(autoencoder(x)), batch)

    schedule = attack.rounds * attack.steps
    slow = schedule * best_per_cloud(textbook_step, data.points, [1, 2], repeats=3)[0]
    attack.changed(steps=1)(model, data.points[:2], data.labels[:2], budget=pp.Linf(0.18))
    start = time.perf_counter()
    result = attack(model, data.points, data.labels, budget=pp.Linf(0.18))
    fast = (time.perf_counter() - start) / len(data)
    skipped = schedule / result.steps.double().mean().item()
    print(
        f"{name:14} textbook {slow:6.1f} s   ours {fast:5.3f} s   {slow / fast:4.0f}× = "
        f"{slow / fast / skipped:4.1f}× a step, {skipped:4.1f}× fewer steps   "
        f"success {result.success.double().mean():.1%}"
    )


def sweep(name, data):
    attack, model = pp.attacks.AdvPC(), pp.load_model(name)
    budgets = [pp.Linf(epsilon) for epsilon in PAPER_LINF]
    start = time.perf_counter()
    results = attack.sweep(model, data.points, data.labels, budgets=budgets)
    together = time.perf_counter() - start
    # A result's steps are those that its budget takes alone.
    dearest = budgets[max(range(len(budgets)), key=lambda index: results[index].steps.sum())]
    alone = seconds(lambda: attack(model, data.points, data.labels, budget=dearest))
    print(f"{name:14} all {together:.1f} s, {dearest} {alone:.1f} s   {together / alone:.2f}×")


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--limit", type=int, default=100)
    arguments.add_argument("--sweep", action="store_true", help="time the paper's ten budgets")
    options = arguments.parse_args()
    data = clouds(options.data, options.limit)
    print(f"{torch.get_num_threads()} threads; {len(data)} clouds")
    for name in options.models:
        (sweep if options.sweep else finished_attack)(name, data)


if __name__ == "__main__":
    main()
