"""Draws the pictures of docs/concepts.md: one chair, under each threat and each kind of test."""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import pointprobe as pp
from pointprobe.attacks.core.controls import matched_noise
from pointprobe.data.drawing import seen_from_above


def draw(panels, data, path):
    """``panels`` maps each title to a cloud [N, 3] and the name of the model that classifies it."""
    figure = Figure(figsize=(2.2 * len(panels), 2.9), layout="constrained")
    for axes, (title, (cloud, model)) in zip(
        figure.subplots(1, len(panels)), panels.items(), strict=True
    ):
        seen = pp.load_model(model)(cloud[None]).argmax().item()
        is_far = torch.cdist(cloud, data.points[0]).amin(dim=1).numpy() > 0.08
        across, up, _ = seen_from_above(cloud.numpy())
        axes.scatter(across[~is_far], up[~is_far], s=2, c="#24466b", linewidths=0)
        axes.scatter(across[is_far], up[is_far], s=7, c="#e67e22", linewidths=0)
        axes.set(xlim=(-1.1, 1.1), ylim=(-1.1, 1.1), aspect="equal", xticks=[], yticks=[])
        axes.set_title(title, fontsize=11)
        colour = "#222" if seen == data.labels[0] else "#c0392b"
        axes.set_xlabel(f"{model}: {data.class_names[seen]}", color=colour, fontsize=11)
        axes.set_frame_on(False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", default="attack-set")
    options.add_argument("--out", type=Path, default=".", help="a folder")
    given = options.parse_args()
    data = pp.load_data(given.data, classes=["chair"]).select([0])
    (clean,), model, sor = data.points, pp.load_model("pointnet"), pp.load_defense("sor")

    def attacked(attack, budget, victim=model):
        return attack(victim, data.points, data.labels, budget=budget).points[0]

    pgd = pp.attacks.PGD()
    threats = {
        "Clean": clean,
        "A corruption:\nmissing patches": pp.corrupt(data.points, "drop-local")[0],
        "Every point moves:\nL∞ 0.04": attacked(pgd, pp.Linf(0.04)),
        "Some move far:\nL2 1.8": attacked(pgd, pp.L2(1.8)),
        "Points are added:\n10 points": attacked(pp.attacks.Standard(), pp.Points(10)),
    }
    draw({k: (v, "pointnet") for k, v in threats.items()}, data, given.out / "threats.png")
    found = threats["Some move far:\nL2 1.8"]
    adaptive = attacked(pgd, pp.L2(1.8), pp.adapt(model).behind(sor))
    tests = {
        "The attack": (found, "pointnet"),
        "Its control": (matched_noise(clean, found, np.random.default_rng(0)), "pointnet"),
        "Transfer": (found, "dgcnn"),
        "Oblivious attack,\nafter the defence": (sor(found[None])[0], "pointnet"),
        "Adaptive attack,\nafter the defence": (sor(adaptive[None])[0], "pointnet"),
    }
    draw(tests, data, given.out / "tests.png")
