"""What the benchmarks share."""

import argparse
import time

import torch

import pointprobe as pp

CLASSIFIERS = ["pointnet", "pointnet2-ssg", "pointnet2-msg", "dgcnn"]


def parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", default="shapes", help="as for `pointprobe evaluate`")
    parser.add_argument("--models", nargs="+", default=CLASSIFIERS)
    return parser


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def race(jobs, repeats=5):
    """The median time of each job. They take turns, so that noise falls on all alike."""
    for job in jobs.values():
        job()
    times = [[seconds(job) for job in jobs.values()] for _ in range(repeats)]
    return dict(zip(jobs, torch.tensor(times).median(dim=0).values.tolist(), strict=True))


def gradient_step(model, points):
    points = points.clone().requires_grad_()
    model(points)[:, 0].sum().backward()
    if points.is_cuda:
        torch.cuda.synchronize()


def best_per_cloud(job, points, batch_sizes, repeats=5):
    """Seconds a cloud of ``job(batch)`` at its best batch size, and that size."""
    clouds = points[: max(batch_sizes)]
    jobs = {n: lambda n=n: [job(batch) for batch in clouds.split(n)] for n in batch_sizes}
    times = race(jobs, repeats)
    best = min(times, key=times.get)
    return times[best] / len(clouds), best


def clouds(source, count, split="test"):
    return pp.load_data(source, split, count, points=1024)


class Timed(torch.nn.Module):
    """A model that adds up the ``seconds`` of its own forward and backward passes."""

    def __init__(self, model, now=time.perf_counter):
        super().__init__()
        self.model, self.now, self.seconds = model, now, 0.0

    def _clock(self, sign):
        self.seconds += sign * self.now()

    def forward(self, points):
        points, start = points.view_as(points), self.now()
        logits = self.model(points)
        self.seconds += self.now() - start
        if logits.requires_grad:
            logits.register_hook(lambda _: self._clock(-1))
            points.register_hook(lambda _: self._clock(1))
        return logits
