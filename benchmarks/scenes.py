"""What an attack on one large scene costs beside the segmenter's own passes, by the scene's size.

    python benchmarks/scenes.py --points 25000 50000 100000

Each size runs in a process of its own, on one thread. Times are the processor's, and the best of
the repeats. The model is the built-in segmenter with random weights, on a synthetic street.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import pandas as pd
import torch

import pointprobe as pp
from pointprobe.attacks import PGD, LowerIoU
from pointprobe.models.weights import build

CLASSES, BUDGET = 19, pp.Linf(0.001)


def street(size):
    points = (torch.rand(1, size, 3) - 0.5) * torch.tensor([1.4, 1.4, 0.1])
    return pp.Dataset(points, point_labels=torch.randint(CLASSES, (1, size)))


def seconds(job):
    start = time.process_time()
    job()
    return time.process_time() - start


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measured(size, steps, repeats):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = build("pointnet2-seg", CLASSES).eval().requires_grad_(False)
    attack, small, data = PGD(steps=steps, low_precision=False), street(600), street(size)
    attack(model, small.points, small.point_labels, budget=BUDGET)  # Loads the kernels.
    weights, before = torch.randn(1, size, CLASSES), peak_megabytes()

    def passes():
        for _ in range(steps):
            points = data.points.clone().requires_grad_()
            torch.autograd.grad(model(points), points, weights)

    def search():
        attack.run(pp.adapt(model), data, LowerIoU(data.point_labels), [BUDGET], 0)

    own, loop = torch.tensor([[seconds(passes), seconds(search)] for _ in range(repeats)]).amin(0)
    whole = seconds(lambda: attack(model, data.points, data.point_labels, budget=BUDGET))
    return {
        "points": size,
        "model, s a step": own.item() / steps,
        "loop, s a step": loop.item() / steps,
        "added, %": 100 * (loop / own - 1).item(),
        "judge, s": whole - loop.item(),
        "memory, MB": peak_megabytes() - before,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, nargs="+", default=[25_000, 50_000, 100_000])
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=3)
    given, rows = parser.parse_args(), []
    for size in given.points:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows.append(pool.submit(measured, size, given.steps, given.repeats).result())
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format))
