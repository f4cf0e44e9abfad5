"""Stands in for your project: writes a folder of meshes, and trains `SmallNet` on it briefly."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import trimesh
from net import SmallNet

from pointprobe.data.shapes import mesh

CLASSES = ["airplane", "bottle", "chair", "table"]


def write_meshes(root):
    """Synthetic objects, y up and in centimetres, as meshes/CLASS/SPLIT/NAME.off."""
    random = np.random.default_rng(0)
    for name in CLASSES:
        for split, count in (("train", 16), ("test", 5)):
            folder = root / name / split
            folder.mkdir(parents=True)
            for index in range(count):
                triangles = 40 * mesh(name, random)[..., [1, 2, 0]]
                surface = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles))
                surface.export(folder / f"{name}_{split}_{index}.off")


def sample(path):
    points = trimesh.sample.sample_surface(trimesh.load(path), 512, seed=0)[0]
    points -= points.mean(axis=0)
    return torch.tensor(points.T / np.linalg.norm(points, axis=1).max(), dtype=torch.float32)


def train(root):
    files = sorted(root.glob("*/train/*.off"))
    clouds = torch.stack([sample(path) for path in files])
    labels = torch.tensor([CLASSES.index(path.parts[-3]) for path in files])
    torch.manual_seed(0)
    model = SmallNet(len(CLASSES))
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(100):
        batch = torch.randperm(len(files))[:16]
        optimiser.zero_grad()
        F.nll_loss(model(clouds[batch])[0], labels[batch]).backward()
        optimiser.step()
    torch.save({"step": 100, "model_state_dict": model.state_dict()}, "best.pth")


if __name__ == "__main__":
    write_meshes(Path("meshes"))
    train(Path("meshes"))
