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


@pytest.fixture
def command(capsys):
    """Runs the command line in this process; gives its exit status, output and errors."""

    def invoke(*arguments):
        status = run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return invoke
