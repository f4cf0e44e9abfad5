"""How often saved adversarial sets fool other people's classifiers of ModelNet40.

Some know each class at one heading only. So each class gets the quarter turn at which the
classifier does best on clean validation clouds.
"""

import argparse
from dataclasses import replace

import torch

import pointprobe as pp

QUARTER = torch.tensor([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]])
TURNS = torch.stack([QUARTER.matrix_power(count) for count in range(4)])

options = argparse.ArgumentParser(description=__doc__)
options.add_argument("model", help="as for `pointprobe evaluate`")
options.add_argument("sets", nargs="+", help="files from a run's `clouds` folder")
options.add_argument("--data", default="modelnet40-aligned")
given = options.parse_args()
model, sets = pp.adapt(pp.load_model(given.model)), [pp.load_data(path) for path in given.sets]

names = [sets[0].class_names[label] for label in sets[0].labels.unique()]
validation = pp.load_data(given.data, "validation", 6 * len(names), classes=names)
right = torch.zeros(len(TURNS), len(validation.class_names))
for row, turn in zip(right, TURNS, strict=True):
    turned = replace(validation, points=validation.points @ turn)
    row.index_add_(
        0, turned.labels, (model.predict(turned.points, turned) == turned.labels).float()
    )

for path, data in zip(given.sets, sets, strict=True):
    turns = TURNS[right.argmax(dim=0)[data.labels]]
    turned = replace(data, points=data.points @ turns, clean=data.clean @ turns)
    summary = pp.score(turned, [model]).summary.iloc[0]
    print(path, summary[["clean_accuracy", "success", "noise_success"]].to_dict(), flush=True)
