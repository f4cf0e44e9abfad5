"""Each load runs its own project's files, as they are now."""

import sys

import pytest
import torch

import pointprobe as pp

POINTS = torch.ones(1, 4, 3)


def write_project(folder, scale, importing):
    (folder / "models").mkdir(parents=True, exist_ok=True)
    (folder / "util.py").write_text(f"SCALE = {scale}")
    (folder / "models" / "head.py").write_text(f"SCALE = {scale}")
    (folder / "net.py").write_text(importing + "\n    return SCALE * x[:, 0]")
    return pp.load_model(f"{folder}/net.py:net")


@pytest.mark.parametrize(
    "importing",
    [
        "from util import SCALE\ndef net(x):",
        "from models.head import SCALE\ndef net(x):",
        "def net(x):\n    from util import SCALE",
        "import sys\nsys.path.append(__file__[:-6] + 'models')\nfrom head import *\ndef net(x):",
    ],
)
def test_two_projects_with_the_same_file_names_and_an_edit_within_a_second(importing, tmp_path):
    path = sys.path[:]
    first, second = (write_project(tmp_path / f"v{n}", n, importing) for n in (1, 2))
    edited = write_project(tmp_path / "v1", 3, importing)
    assert [model(POINTS)[0, 0].item() for model in (first, second, edited)] == [1, 2, 3]
    assert sys.path == path and not {"util", "models", "net", "head"} & set(sys.modules)


def test_the_callers_own_module_of_that_name_is_neither_used_nor_lost(tmp_path, monkeypatch):
    (tmp_path / "util.py").write_text("SCALE = 9")
    monkeypatch.syspath_prepend(tmp_path)
    mine = __import__("util")
    try:
        model = write_project(tmp_path / "theirs", 2, "from util import SCALE\ndef net(x):")
        assert model(POINTS)[0, 0] == 2
        assert sys.modules["util"] is mine
    finally:
        del sys.modules["util"]


def test_random_weights_are_told_from_those_that_the_code_loads(tmp_path):
    torch.save(torch.nn.Linear(3, 2).state_dict(), tmp_path / "w.pth")
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def __init__(self): super().__init__(3, 2)\n"
        "    def forward(self, x): return super().forward(x.amax(1))\n"
        "def trained():\n"
        "    net = Net()\n"
        f"    net.load_state_dict(torch.load({str(tmp_path / 'w.pth')!r}))\n"
        "    return net\n"
    )
    assert "random weights" in pp.load_model(f"{tmp_path}/net.py:Net").doubts[0]
    assert not pp.load_model(f"{tmp_path}/net.py:Net", weights=tmp_path / "w.pth").doubts
    assert not pp.load_model(f"{tmp_path}/net.py:trained").doubts


NET = "\ndef net(x):\n    return SCALE * x[:, 0]"
LAYOUTS = {
    "siblings without a package": {
        "core/models/net.py": "from .parts import SCALE" + NET,
        "core/models/parts.py": "SCALE = 2",
    },
    "a repository that is a package without saying so": {
        "core/models/net.py": "from ..ops import SCALE" + NET,
        "core/models/__init__.py": "from . import net",
        "core/ops/__init__.py": "from ...top import SCALE",
        "top.py": "SCALE = 2",
    },
    "imports from the repository's root": {
        "core/models/net.py": "from utils.misc import SCALE" + NET,
        "utils/misc.py": "SCALE = 2",
    },
    "a registry that takes each name once": {
        "core/models/net.py": "from utils import NAMES\nNAMES += [1]\nSCALE = 2 * len(NAMES)" + NET,
        "core/models/__init__.py": "import models.net",
        "core/models/utils.py": "",
        "core/utils.py": "NAMES = []",
    },
    "options parsed on import": {
        "core/models/net.py": "import argparse\nparser = argparse.ArgumentParser()\n"
        "parser.add_argument('--scale', default=2)\nSCALE = parser.parse_args().scale" + NET,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_imports_as_in_its_repository(layout, repository, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["pointprobe", "evaluate"])
    folder, path = repository(LAYOUTS[layout]), sys.path[:]
    assert pp.load_model(f"{folder}/core/models/net.py:net")(POINTS).tolist() == [[2, 2, 2]]
    assert (sys.path, sys.argv) == (path, ["pointprobe", "evaluate"])
    assert not [m for m in sys.modules.values() if str(folder) in str(getattr(m, "__spec__", ""))]


def test_a_folder_with_the_name_of_a_library_does_not_hide_it(repository):
    code = "import json\nfrom .parts import TEXT\nSCALE = json.loads(TEXT)" + NET
    folder = repository({"json/net.py": code, "json/parts.py": "TEXT = '2'"})
    assert pp.load_model(f"{folder}/json/net.py:net")(POINTS).tolist() == [[2, 2, 2]]
