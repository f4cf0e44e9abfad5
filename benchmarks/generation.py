"""Sampling, and the Chamfer metrics for 500 x 500 clouds, beside a loop over distance matrices."""

import torch
from timing import race, seconds

import pointprobe as pp
from pointprobe.studies.generative import quality

gan, labels = pp.load_model("advgcgan-plus"), torch.arange(500) % 10
print(f"sampling: {500 / race({'': lambda: gan.sample(labels)}, 3)['']:.0f} clouds a second")
made, reference = gan.sample(labels, 1), gan.sample(labels, 2)


def metrics():
    pairs = (made, reference), (made, made), (reference, reference)
    across, *within = (pp.geometry.chamfer_matrix(*pair) for pair in pairs)
    quality.mmd(across), quality.coverage(across)
    quality.nearest_neighbour_accuracy(across, *within)


def textbook():
    for cloud in made[:100].split(1):
        squares = torch.cdist(cloud, reference[:1]).square()
        squares.amin(dim=1).mean() + squares.amin(dim=2).mean()


pp.geometry.chamfer_matrix(made[:1], reference[:1])
ours, theirs = seconds(metrics), race({"": textbook}, 3)[""] / 100 * 3 * 500**2
print(f"MMD, coverage and 1-NNA: {ours:.0f} s, {theirs / ours:.0f} times as fast as the loop")
