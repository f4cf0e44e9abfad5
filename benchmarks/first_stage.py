"""How good a bundled first stage is, in both frames: python first_stage.py NAME DATA."""

import sys

import torch

import pointprobe as pp
from pointprobe.data.frames import turned
from pointprobe.studies.generative.quality import mmd

CLOUDS, CLASSIFIED = 50, 25

torch.manual_seed(0)
gan = pp.load_model(sys.argv[1])
models = [pp.load_model(name) for name in ("pointnet", "pointnet2-ssg", "pointnet2-msg", "dgcnn")]
train, test = (pp.load_data(sys.argv[2], split) for split in ("train", "test"))
for own, name in enumerate(gan.card.class_names):
    label, made = train.class_names.index(name), gan.sample(torch.full((CLOUDS,), own))
    real, reference = (data.points[data.labels == label] for data in (train, test))
    real, reference = (x[torch.randperm(len(x))[:CLOUDS]] for x in (real, reference))
    distances = [1000 * mmd(pp.geometry.chamfer_matrix(x, reference)) for x in (made, real)]
    print(name, "MMD-CD {:.2f}, of real clouds {:.2f}".format(*distances))
    for frame, clouds in {"aligned": made, "turned": turned(made)}.items():
        right = [(model(clouds[:CLASSIFIED]).argmax(dim=1) == label).sum() for model in models]
        print(f"  recognised, {frame}:", *(f"{count / CLASSIFIED:.0%}" for count in right))
