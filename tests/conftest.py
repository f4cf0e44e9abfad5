import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pointprobe as pp
from pointprobe.cli import run

# For the workers of `pytest -n`. Threads that spin while they wait would halve each other's speed.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds ``modelnet40/`` and ``attack_set.h5``."""
    if "POINTPROBE_TEST_DATA" not in os.environ:
        pytest.skip("POINTPROBE_TEST_DATA is not set")
    return Path(os.environ["POINTPROBE_TEST_DATA"])


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("POINTPROBE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def pointnet():
    return pp.load_model("pointnet")


@pytest.fixture(scope="session")
def shapes():
    return pp.load_data("shapes", limit=10, points=256)


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    """The settings that a learned attack needs, with weights trained briefly on PointNet."""
    folder = tmp_path_factory.mktemp("learned")
    recipes = {
        "lg-gan": ("lg-gan", 1, {}),
        "learned-ae": ("learned-ae", 4, {"learning_rate": 3e-4, "batch_size": 8}),
        "gan-prior": ("r-gan", 1, {}),
    }

    def settings(name):
        if name not in recipes:
            return {}
        (architecture, epochs, changes), path = recipes[name], folder / f"{name}.safetensors"
        if not path.exists():
            data = pp.load_data("shapes", "train", 40, points=192)
            victim = None if name == "gan-prior" else "pointnet"
            pp.train(architecture, data, path, victim=victim, epochs=epochs, settings=changes)
        return {"weights": path}

    return settings


@pytest.fixture
def command(capsys):
    """Runs the command line in this process; gives its exit status, output and errors."""

    def invoke(*arguments):
        status = run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return invoke


@pytest.fixture
def address(tmp_path):
    """The workers start in another folder, and nothing restarts one that dies."""
    distributed = pytest.importorskip("distributed")
    (tmp_path / "elsewhere").mkdir()
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs={"dashboard": False}
    ) as cluster:
        options = ["--no-nanny", "--no-dashboard", "--nthreads", "1", "--host", "127.0.0.1"]
        start = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, *options]
        workers = [subprocess.Popen(start, cwd=tmp_path / "elsewhere") for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            yield cluster.scheduler_address
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.fixture
def no_page(monkeypatch):
    """Drawing takes longer than most of these runs do."""
    monkeypatch.setattr("pointprobe.reporting.Report.draw", lambda *_: None)


@pytest.fixture
def blank_figures(monkeypatch):
    monkeypatch.setattr("pointprobe.reporting.page.drawn", lambda *_: b"")
