"""What the test of realism passes. The argument is the data, such as modelnet40-aligned."""

import sys

import torch

import pointprobe as pp
from pointprobe.studies.generative.realism import MOST_EXAMPLES, ShapeTest

torch.manual_seed(0)
train, test = (pp.load_data(sys.argv[1], split) for split in ("train", "test"))
for name in ("airplane", "car", "chair", "table"):
    label = train.class_names.index(name)
    others = train.points[train.labels != label]
    others = others[torch.randperm(len(others))[:MOST_EXAMPLES]]
    passes = ShapeTest.calibrated(train.points[train.labels == label], others, 1024)
    own = test.points[test.labels == label]
    sets = {
        "test clouds": own,
        "with noise": own + 0.1 * torch.randn_like(own),
        "other classes": test.points[test.labels != label],
    }
    print(name, {key: f"{passes(x).double().mean():.1%} of {len(x)}" for key, x in sets.items()})
