import os
from pathlib import Path

import pytest
import torch

import pointprobe as pp
from pointprobe.cli import run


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
