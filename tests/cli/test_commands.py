import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import trimesh

import pointprobe as pp
from pointprobe.data.shapes import mesh


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from pointprobe.cli import run; assert run(['evaluate', '--help']) == 0;"
        "assert not {'torch', 'numpy', 'numba', 'pandas'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert b"--budget" in shown.stdout


def test_evaluate_then_export_then_score(command, tmp_path):
    status, out, _ = command(
        "evaluate", "--limit", 4, "--points", 256, "--attack", "3d-adv,steps=9"
    )
    (run,) = (tmp_path / "pointprobe-runs").iterdir()
    assert status == 0
    assert "4 synthetic clouds" in out
    assert "synthetic" in (run / "report.html").read_text()
    assert command("export", next(run.glob("clouds/*.npz")), "--out", "ply")[0] == 0
    assert command("score", "ply", "--model", "pointnet", "--out", "again")[0] == 0
    first, again = (pd.read_csv(folder / "per_cloud.csv") for folder in (run, tmp_path / "again"))
    assert again["prediction"].tolist() == first["prediction"].tolist()


def test_a_users_attack_plugs_in_with_its_settings(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pointprobe as pp\n"
        "class Lift(pp.attacks.Attack):\n"
        "    by: float = 0.0\n"
        "    def propose(self, task, budget):\n"
        "        return task.points + self.by\n"
    )
    assert (
        command("evaluate", "--limit", 2, "--attack", "mine.py:Lift,by=0.01", "--out", "run")[0]
        == 0
    )
    row = pd.read_csv("run/summary.csv").iloc[0]
    assert (row["attack"], row["mean_linf"]) == ("Lift,by=0.01", pytest.approx(0.01, rel=1e-3))


def test_a_users_defence_plugs_in_with_its_settings(command, tmp_path, no_page):
    (tmp_path / "mine.py").write_text(
        "class Head:\n"
        "    def __init__(self, n):\n"
        "        self.n = n\n"
        "    def __call__(self, points):\n"
        "        return points[:, : self.n]\n"
    )
    arguments = ["--limit", 2, "--attack", "3d-adv,steps=2", "--defense", "mine.py:Head,n=300"]
    status, out, _ = command("evaluate", *arguments, "--out", "run")
    assert status == 0
    assert "behind mine.py:Head,n=300 (oblivious)" in out
    assert "behind mine.py:Head,n=300 (adaptive)" in out
    adaptive = pp.load_data(next((tmp_path / "run" / "clouds").glob("*Head*")))
    moves = (adaptive.points - adaptive.clean).abs()
    assert moves[:, 300:].max() < 1e-3 < moves[:, :300].max()


def test_classify_resamples_and_normalises(command):
    triangles = mesh("airplane", np.random.default_rng(0))[..., [0, 2, 1]] * 900 + 5000
    trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles)).export("plane.STL", "stl")
    status, out, _ = command("classify", "plane.STL", "--up", "y", "--top", 2)
    assert status == 0
    assert len(out.splitlines()) == 3
    assert "airplane" in out.splitlines()[1]
    assert "--up y gives airplane" in command("classify", "plane.STL")[1]


def test_train_makes_a_surrogate(command):
    arguments = ["--data", "shapes", "--limit", 8, "--points", 32, "--epochs", 1]
    status, out, _ = command("train", "pointnet", *arguments, "--out", "own.safetensors")
    assert status == 0
    assert "test accuracy" in out
    card = pp.load_model("own.safetensors").card
    assert card.points == 32
    assert "--data shapes --limit 8 --points 32 --epochs 1" in card.command


def test_list_shows_every_attack(command):
    _, out, _ = command("list")
    assert all(name in out for name in [*pp.attacks.ATTACKS, "dgcnn", "point-l2", ".las"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate --data nan.npz", "cloud 1 contains NaN"),
        ("evaluate --data empty.npz", "no points"),
        ("evaluate --data label.npz", "label 40 of cloud 1 is out of range"),
        ("evaluate --data nowhere", "does not exist"),
        ("evaluate --budget linf=-1", "linf=-1"),
        ("evaluate --attack advcp", "did you mean 'advpc'"),
        ("evaluate --attack advpc,gama=1", "did you mean 'gamma'"),
        ("evaluate --attack advpc,autoencoder=dgcnn", "not an auto-encoder"),
        ("evaluate --attack noise --attack noise", "given twice"),
        ("evaluate --model dgcn", "did you mean 'dgcnn'"),
        ("evaluate --model autoencoder", "not a classifier"),
        ("evaluate --model ldgcnn", "pointprobe train ldgcnn"),
        ("evaluate --model label.npz", "cannot read label.npz"),
        ("evaluate --model no.py:Net", "no.py does not exist"),
        ("evaluate --defense sore", "did you mean 'sor'"),
        ("evaluate --defense srs,drop=2", "drop=2"),
        ("evaluate --transfer pointnot", "unknown model"),
        ("evaluate --target unicorn", "unknown class of pointnet 'unicorn'"),
        ("evaluate --limit 0", "limit"),
        ("evaluate --limit many", "--limit"),
        ("evaluate --up w", "unknown up axis"),
        ("evaluate --out nan.npz", "already exists"),
        ("evaluate --out nan.npz/run", "cannot write"),
        ("evaluate --bugdet l2=1", "--bugdet"),
        ("classify nowhere.ply", "does not exist"),
        ("score label.npz", "--model"),
        ("export label.npz --out a.docx", "cannot write"),
        ("train pointnet --data shapes --out net.pth", ".safetensors"),
        ("train pointnet --data shapes --out n.safetensors --adversarial onlin", "'online'"),
        ("train pointnet --data shapes --out n.safetensors --adversarial fixed", "--start"),
        ("train pointnet --data shapes --out n.safetensors --budget l2=1", "--adversarial"),
        ("train pu-net --data shapes --out n.safetensors --adversarial online", "classifier"),
        ("evaluate --defense adv-training", "study file"),
        ("evaluate --defense autoencoder,weights=dgcnn", "not an auto-encoder"),
        ("evaluate --device abacus", "abacus"),
        ("evaluate --fail-under lots", "percentage"),
        ("run nowhere.toml", "does not exist"),
        ("run nan.npz", "cannot read"),
        ("reproduce transfr", "did you mean 'transfer'"),
        ("reproduce transfer --model ldgcnn", "unknown victim"),
        ("report .", "not a run"),
        ("train resnet --data shapes --out net.safetensors", "unknown architecture"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(arguments, message, command, tmp_path):
    points = np.random.rand(2, 40, 3)
    np.savez("label.npz", points=points, labels=[0, 40])
    np.savez("empty.npz", points=points[:0], labels=[])
    points[1, 3] = np.nan
    np.savez("nan.npz", points=points, labels=[0, 1])
    status, out, errors = command(*arguments.split())
    assert status != 0
    assert (out, errors.count("\n")) == ("", 1)
    assert message in errors
    assert "POINTPROBE_TRACEBACK" not in errors
    assert len(list(tmp_path.iterdir())) == 3


def test_list_survives_a_pipe_that_cannot_encode_it():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    arguments = [sys.executable, "-m", "pointprobe", "list"]
    assert (
        b"under L?"
        in subprocess.run(arguments, env=environment, check=True, capture_output=True).stdout
    )


def test_classify_expands_a_pattern_that_the_shell_left(command):
    for name, cloud in zip("ab", pp.load_data("shapes", limit=2).points, strict=True):
        np.save(f"{name}.npy", cloud)
    out = command("classify", "*.npy", "--up", "z", "--model", "pointnet")[1]
    assert [line.split()[0] for line in out.splitlines()[1:]] == ["a.npy", "b.npy"]
