import os
from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds ``modelnet40/`` and ``attack_set.h5``."""
    if "POINTPROBE_TEST_DATA" not in os.environ:
        pytest.skip("POINTPROBE_TEST_DATA is not set")
    return Path(os.environ["POINTPROBE_TEST_DATA"])
