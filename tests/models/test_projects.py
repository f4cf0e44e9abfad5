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
