"""Attacks the classifiers of seven repositories, unedited, through the command line.

The folder holds a clone of each under its own name. A model whose checkpoint is not there runs
with random weights, which shows that it runs and nothing about its accuracy.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

import pointprobe as pp
from pointprobe.randomness import seeded
from pointprobe.user_code import parse_arguments


class Case(NamedTuple):
    repository: str
    model: str
    arguments: tuple[str, ...] = ()
    weights: str | None = None


CASES = [
    Case(
        "Pointnet_Pointnet2_pytorch",
        "models/pointnet2_cls_ssg.py:get_model",
        ("num_class=40", "normal_channel=false"),
        "log/classification/pointnet2_ssg_wo_normals/checkpoints/best_model.pth",
    ),
    Case(
        "dgcnn",
        "pytorch/model.py:DGCNN",
        ("args.k=20", "args.emb_dims=1024", "args.dropout=0.5"),
        "pytorch/pretrained/model.1024.t7",
    ),
    Case("PCT_Pytorch", "model.py:Pct", ("args.dropout=0.5",), "checkpoints/best/models/model.t7"),
    Case("pointMLP-pytorch", "classification_ModelNet40/models/pointmlp.py:pointMLP"),
    Case("CurveNet", "core/models/curvenet_cls.py:CurveNet"),
    Case(
        "Point-MAE",
        "models/Point_MAE.py:PointTransformer",
        ("config=cfgs/finetune_modelnet.yaml:model",),
    ),
    Case(
        "learning3d",
        "models/classifier.py:Classifier",
        ("feature_model=models/pointnet.py:PointNet", "feature_model.use_bn=true"),
        "pretrained/exp_classifier/models/best_model.t7",
    ),
]


def evaluate(case, weights, data, clouds):
    """The summary's row and the seconds that the whole command took."""
    command = ["evaluate", "--model", case.model]
    for argument in case.arguments:
        command += ["--arg", argument]
    command += ["--weights", weights] if weights else ["--no-check"]
    command += ["--model-up", "y", "--normalisation", "centroid", "--data", data]
    command += ["--limit", str(clouds), "--attack", "pgd,steps=5", "--budget", "linf=0.04"]
    print(f"\n{case.repository}$ pointprobe {shlex.join(command)}", flush=True)
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "pointprobe", *command, "--out", out], check=True)
        return pd.read_csv(Path(out, "summary.csv")).iloc[0], time.perf_counter() - start


@contextmanager
def float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def gradient_error(case, weights, data):
    """How far the slope along the gradient is from a central difference, as a share of it."""
    arguments = parse_arguments(case.arguments)
    model = pp.load_model(case.model, weights=weights, arguments=arguments, device="cpu")
    network, interface = model.model.double(), model.interface

    def score(points):
        with seeded(0), float64():  # Some start their sampling at random.
            output = network(points.mT.contiguous() if interface.layout == "bcn" else points)
        return (output if interface.output_key is None else output[interface.output_key])[0, 0]

    points = pp.load_data(data, limit=1, points=1024).points.double().requires_grad_()
    (gradient,) = torch.autograd.grad(score(points), points)
    step = 1e-8 * gradient / gradient.norm()
    with torch.no_grad():
        slope = (score(points + step) - score(points - step)) / 2e-8
    return abs(slope / gradient.norm() - 1).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", default="modelnet40", help="as for `pointprobe evaluate`")
    parser.add_argument("--clouds", type=int, default=50, help="for a model with trained weights")
    parser.add_argument("--only", nargs="+", choices=[case.repository for case in CASES])
    given = parser.parse_args()
    data = str(Path(given.data).resolve()) if Path(given.data).exists() else given.data
    rows = []
    for case in CASES:
        if given.only and case.repository not in given.only:
            continue
        with chdir(given.folder / case.repository):
            weights = case.weights if case.weights and Path(case.weights).is_file() else None
            clouds = given.clouds if weights else 2
            summary, seconds = evaluate(case, weights, data, clouds)
            rows.append(
                {
                    "repository": case.repository,
                    "weights": "trained" if weights else "random",
                    "clouds": clouds,
                    "clean accuracy": f"{summary['clean_accuracy']:.0%}" if weights else "",
                    "robust accuracy": f"{summary['robust_accuracy']:.0%}" if weights else "",
                    "gradient error": f"{gradient_error(case, weights, data):.0e}",
                    "seconds": round(seconds),
                }
            )
    print("", pd.DataFrame(rows).to_string(index=False), sep="\n")


if __name__ == "__main__":
    main()
