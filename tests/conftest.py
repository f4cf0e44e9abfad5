import gc
import os
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import pytest
import torch

import pointprobe as pp
from pointprobe.architectures import layers
from pointprobe.architectures.network import Network
from pointprobe.attacks.engine.iterative import IterativeAttack
from pointprobe.cli import run

# For the workers of `pytest -n`. Threads that spin while they wait would halve each other's speed.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton then runs the GPU's kernels with NumPy.


def pytest_collection_finish():
    gc.freeze()  # Or every full collection walks all of PyTorch's objects.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


# Among the workers of `pytest -n`, more threads only cost time. These tests are about threads too.
THREADED = ("geometry/", "acceleration/", "test_loop", "test_networks", "test_cluster", "its_batch")


@pytest.fixture(autouse=True)
def threads(request):
    usual, name = torch.get_num_threads(), request.node.nodeid
    if "PYTEST_XDIST_WORKER" in os.environ and not any(word in name for word in THREADED):
        torch.set_num_threads(1)
    yield
    torch.set_num_threads(usual)


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds ``modelnet40/`` and ``attack_set.h5``."""
    if "POINTPROBE_TEST_DATA" not in os.environ:
        pytest.skip("POINTPROBE_TEST_DATA is not set")
    return Path(os.environ["POINTPROBE_TEST_DATA"])


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("POINTPROBE_CACHE", str(tmp_path_factory.getbasetemp() / uuid4().hex))


@pytest.fixture(scope="session")
def pointnet():
    return pp.load_model("pointnet")


class Small(Network):
    def __init__(self):
        super().__init__()
        self.shared, self.head = layers.stack(6, 64, 96), layers.stack(96, 40)

    def compute(self, points):
        # The ripples make it as easy to fool as a large network.
        points = torch.cat([points, (8 * points % 2 - 1).abs()], dim=2)
        return layers.mlp(layers.pooled(points, list(map(layers.Layer, self.shared))), self.head)


@pytest.fixture(scope="session")
def small(pointnet):
    """A quick stand-in for PointNet, on the same kernels, that knows the built-in shapes."""
    torch.manual_seed(0)
    network, data = Small(), pp.load_data("shapes", "train", 60, points=96)
    adam = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(80):
        adam.zero_grad()
        torch.nn.functional.cross_entropy(network(data.points), data.labels).backward()
        adam.step()
    network.zero_grad()
    network.card = pointnet.card
    return network.eval().requires_grad_(False)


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
def address(request, tmp_path):
    """One worker, or as many as the parameter says.

    The workers start in another folder, and nothing restarts one that dies.
    """
    distributed = pytest.importorskip("distributed")
    (tmp_path / "elsewhere").mkdir()
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs={"dashboard": False}
    ) as cluster:
        options = ["--no-nanny", "--no-dashboard", "--nthreads", "1", "--host", "127.0.0.1"]
        start = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, *options]
        count = getattr(request, "param", 1)
        workers = [subprocess.Popen(start, cwd=tmp_path / "elsewhere") for _ in range(count)]
        try:
            cluster.wait_for_workers(count, timeout=120)
            yield cluster.scheduler_address
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.fixture
def brief_searches(monkeypatch):
    """For tests that ask whether something runs, and not what it finds."""
    search = IterativeAttack.search

    def brief(attack, *given):
        return search(attack.model_copy(update={"steps": min(attack.steps, 3)}), *given)

    monkeypatch.setattr(IterativeAttack, "search", brief)


@pytest.fixture
def no_page(monkeypatch):
    """Drawing takes longer than most of these runs do."""
    monkeypatch.setattr("pointprobe.reporting.Report.draw", lambda *_: None)


@pytest.fixture
def blank_figures(monkeypatch):
    monkeypatch.setattr("pointprobe.reporting.page.drawn", lambda *_: b"")
