"""A few steps of `AdvPC()` on one core and on more."""

import torch
from timing import clouds, parser, race

import pointprobe as pp


def main():
    options, most = parser(__doc__).parse_args(), torch.get_num_threads()
    data, attack = clouds(options.data, 32), pp.attacks.AdvPC(steps=4, rounds=1)
    for name in options.models:
        model = pp.load_model(name)

        def run(count, model=model):
            torch.set_num_threads(count)
            attack(model, data.points, data.labels, budget=pp.Linf(0.18))

        counts = sorted({1, (most + 1) // 2, most})
        times = race({count: lambda count=count: run(count) for count in counts}, repeats=1)
        print(
            f"{name:14}", *(f"{n} cores {times[1] / t:.2f}×" for n, t in times.items()), sep="   "
        )


if __name__ == "__main__":
    main()
