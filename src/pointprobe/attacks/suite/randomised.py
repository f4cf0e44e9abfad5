"""Attacking through what a verdict may draw differently: the order of the points, and chance."""

from dataclasses import replace

import torch
from torch import Tensor

from ... import geometry
from ...data import Dataset
from ...data.shapes import probe_clouds
from ...geometry import Clouds
from ...randomness import Draws
from ..core.task import Logits, Task, shortfalls

_SHUFFLE = 2**40
# Logits that move by less than this share of their range have only been rounded differently.
_ROUNDING = 0.005


def shuffling(task: Task) -> Task:
    """``task``, with each pass on the points in a fresh order."""

    def shuffled(logits: Logits, points: Tensor, seed: int) -> Tensor:
        order = Draws.by_content(seed, points).branch(_SHUFFLE).permutation(points.shape[1])
        found = task.through(logits, geometry.gather(points, order), seed)
        return geometry.gather(found, order.argsort(dim=1)) if task.classifier.segments else found

    return replace(task, through=shuffled)


def shuffled_shortfalls(task: Task, clouds: Clouds, count: int) -> Tensor:
    """[count, B]: each under its own order of the points, and its own draws."""
    seeds = range(task.seed + 1, task.seed + 1 + count)
    return torch.stack([shortfalls(replace(shuffling(task), seed=seed), clouds) for seed in seeds])


@torch.no_grad()
def is_unsteady(task: Task) -> bool:
    """Whether the classifier's logits depend on chance or on the order of the points.

    Built-in shapes decide, so that the answer is the same for every batch.
    """
    classifier = task.classifier
    if classifier.is_random or classifier.capabilities.order_invariant:
        return classifier.is_random
    shapes = probe_clouds(4, task.points.shape[1])
    names = task.data.feature_names
    features = shapes[..., :1].abs().expand(-1, -1, len(names)) if names else None
    data = Dataset(shapes, features=features, feature_names=names)
    if classifier.segments:  # It may need categories.
        data = replace(
            task.data.select([0] * 4),
            points=shapes,
            features=features,
            frame=None,
            clean=None,
            clean_features=None,
        )
    own = Task.of(classifier, data, task.criterion[[0] * 4], range(4), 0)
    for points, rows in own.batches(own.points):
        before, after = own.logits(points, rows), shuffling(own).logits(points, rows)
        if classifier.segments:
            before, after = (own.softmax(dim=2).flatten(1) for own in (before, after))
        if ((after - before).abs().amax(1) > _ROUNDING * (before.amax(1) - before.amin(1))).any():
            return True
    return False
