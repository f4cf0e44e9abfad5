"""What an attack on one large scene costs beside the segmenter's own passes, by the scene's size.

    python benchmarks/scenes.py --points 25000 50000 100000

Each size runs in a process of its own, on one thread. Times are the processor's, and the model's
are taken within the attack. The model is the built-in segmenter with random weights, and the scene
is synthetic.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import pandas as pd
import torch
from timing import Timed

import pointprobe as pp
from pointprobe.attacks import PGD, LowerIoU
from pointprobe.attacks.core.judge import judge
from pointprobe.models.weights import build

CLASSES, BUDGET = 19, pp.Linf(0.001)


def street(size):
    points = (torch.rand(1, size, 3) - 0.5) * torch.tensor([1.4, 1.4, 0.1])
    return pp.Dataset(points, point_labels=torch.randint(CLASSES, (1, size)))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measured(size, steps):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = Timed(build("pointnet2-seg", CLASSES).eval().requires_grad_(False), time.process_time)
    segmenter, attack = pp.adapt(model, accelerate=False), PGD(steps=steps)
    small, data = street(600), street(size)
    attack(segmenter, small.points, small.point_labels, budget=BUDGET)  # Loads the kernels.
    model.seconds, before, start = 0.0, peak_megabytes(), time.process_time()
    goal = LowerIoU(data.point_labels)
    (proposal,) = attack.run(segmenter, data, goal, [BUDGET], 0)
    loop, own = time.process_time() - start, model.seconds
    judge(segmenter, data, goal, proposal, BUDGET, 0, paired=True)
    return {
        "points": size,
        "model, s a step": own / steps,
        "added by the loop, %": 100 * (loop / own - 1),
        "verdict and distances, s": time.process_time() - start - loop,
        "memory, MB": peak_megabytes() - before,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, nargs="+", default=[25_000, 50_000, 100_000])
    parser.add_argument("--steps", type=int, default=10)
    given, rows = parser.parse_args(), []
    for size in given.points:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows.append(pool.submit(measured, size, given.steps).result())
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format))
