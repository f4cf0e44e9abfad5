"""The standard suite on the bundled PointNet, behind steps that mask its gradient."""

import argparse
import time

import torch
from timing import clouds
from torch import nn

import pointprobe as pp

# The first two compute the same logits, and so do the next two.
STEPS = {
    "plain": lambda x: x,
    "detached": lambda x: x.detach(),
    "rounded": lambda x: (x * 50).round() / 50,
    "rounded in NumPy": lambda x: torch.from_numpy((x.detach().numpy() * 50).round() / 50),
    "voxelised": lambda x: ((x + 1) * 16).long() / 16 - 1 + 1 / 32,
}


class Masked(nn.Module):
    """A small branch beside the network keeps the gradient from being zero."""

    def __init__(self, step):
        super().__init__()
        torch.manual_seed(0)
        self.step, self.network, self.branch = step, pp.load_model("pointnet"), nn.Linear(3, 40)

    def forward(self, points):
        return self.network(self.step(points)) + 0.01 * self.branch(points.mean(dim=1))


options = argparse.ArgumentParser(description=__doc__)
options.add_argument("--data", default="shapes", help="as for `pointprobe evaluate`")
options.add_argument("--limit", type=int, default=20)
options.add_argument("--budget", default="linf=0.08")
given = options.parse_args()
data = clouds(given.data, given.limit)
for name, step in STEPS.items():
    start = time.process_time()
    try:
        report = pp.evaluate(Masked(step), data, budgets=[given.budget])
        outcome = f"{report.worst_case['robust_accuracy'].item():.0%} robust"
    except pp.InputError as error:
        outcome = f"stopped: {error}"
    print(f"{name} ({time.process_time() - start:.0f} CPU s): {outcome}", flush=True)
