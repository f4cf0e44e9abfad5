"""Time and peak memory of one gradient step as a cloud grows, each in a process of its own."""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from timing import CLASSIFIERS, gradient_step, parser, seconds

import pointprobe as pp
from pointprobe.models.weights import build


def measure(name, size):
    model = build(name, 40).eval().requires_grad_(False)
    points = pp.load_data("shapes", limit=1, points=size).points
    gradient_step(model, points[:, :32])
    elapsed = seconds(lambda: gradient_step(model, points))
    return elapsed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    arguments = parser(__doc__)
    arguments.set_defaults(models=[*CLASSIFIERS, "ldgcnn"])
    for name in arguments.parse_args().models:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            found = {
                size: process.submit(measure, name, size).result() for size in (32, 10_000, 100_000)
            }
        print(
            f"{name:14}",
            *(f"{n:,}: {t:6.3f} s, {gb:.2f} GB" for n, (t, gb) in found.items()),
            sep="   ",
        )


if __name__ == "__main__":
    main()
