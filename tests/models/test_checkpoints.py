"""Checkpoints load as training scripts save them: whole, or not at all, and with nothing run."""

import argparse
import os
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import pointprobe as pp
from pointprobe.models.checkpoints import read_state

FILES = Path(__file__).parent / "checkpoints"
POINTS = torch.linspace(-1, 1, 24).view(2, 4, 3)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(3, 4), nn.Linear(4, 2)

    def forward(self, points):
        return self.head(self.body(points).amax(dim=1))


def parallel():
    return nn.DataParallel(Net())


@pytest.fixture
def state():
    return torch.load(FILES / "plain.pth", weights_only=True)


@pytest.fixture
def load(state, tmp_path):
    """Saves anything but a path, loads it, and checks the logits against those of `plain.pth`."""

    def load(saved, code="Net", **options):
        if not isinstance(saved, Path | str):
            torch.save(saved, saved := tmp_path / "saved.pth", **options)
        model = pp.load_model(f"{__file__}:{code}", weights=saved, device="cpu")
        pooled = (POINTS @ state["body.weight"].T + state["body.bias"]).amax(1)
        expected = pooled @ state["head.weight"].T + state["head.bias"]
        torch.testing.assert_close(model(POINTS), expected)
        return model

    return load


def prefixed(prefix, state, scale=1):
    return {prefix + key: scale * value for key, value in state.items()}


@pytest.mark.parametrize("path", sorted(FILES.glob("*.pth")), ids=lambda path: path.stem)
def test_checkpoints_from_bug_reports(path, load):
    notes = (f"has no place for 'criterion.weight' of {path}",)
    assert load(path).notes == (notes if path.stem == "with_loss_weight" else ())


def test_weights_are_found_among_other_things(state, load):
    optimiser = torch.optim.Adam((net := Net()).parameters())
    net(POINTS).sum().backward()
    optimiser.step()
    load({"best": torch.tensor(0.9), "optimizer": optimiser.state_dict(), "g": {"w": state}})
    load([optimiser.state_dict(), state, 3])
    load({"epoch": 3, **state})
    load(prefixed("backbone.module.", state))
    load(state, code="parallel")


@pytest.mark.parametrize(
    "options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}]
)
def test_objects_beside_the_weights_are_never_made(state, load, options, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    others = [argparse.Namespace(k=1), np.eye(2), defaultdict(list, a=[1]), {Path("x"): 1}, Maker()]
    load({"state_dict": state, "others": others, "layer": nn.Linear(1, 1)}, **options)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("home", [b"numpy.core", b"numpy._core"])
def test_either_numpy_may_have_written_it(home, state, load, tmp_path):
    torch.save({"model": state, "best": np.float64(1), "each": np.ones(2)}, tmp_path / "a.pth")
    with zipfile.ZipFile(tmp_path / "a.pth") as old, zipfile.ZipFile(tmp_path / "b", "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b"numpy._core", b"numpy.core")
            new.writestr(name, content.replace(b"numpy.core", home))
    load(tmp_path / "b")


def test_a_choice_between_state_dicts_is_said_or_asked_for(state, load, tmp_path):
    (note,) = load({"ema": prefixed("", state, 2), "model": state}).notes
    assert "under 'model'" in note and "not those under 'ema'" in note
    assert torch.equal(read_state(tmp_path / "saved.pth")["head.bias"], state["head.bias"])
    with pytest.raises(pp.InputError, match=r"'teacher', 'student'; choose with .*:KEY"):
        load({"teacher": prefixed("", state, 2), "student": state})
    load(f"{tmp_path / 'saved.pth'}:student")
    load({"model": state, "best": state})
    load(f"{tmp_path / 'saved.pth'}:best")
    with pytest.raises(pp.InputError, match="several times"):
        load(prefixed("a.", state) | prefixed("b.", state))


def test_a_part_is_not_enough(state, load):
    with pytest.raises(pp.InputError, match=r"model\.extra\.bias is unexpected"):
        load(prefixed("model.", state | {"extra.bias": torch.ones(1)}))
    with pytest.raises(pp.InputError, match=r"head\.bias is missing"):
        load({f"model.{key}": value for key, value in state.items() if key != "head.bias"})
    with pytest.raises(pp.InputError, match=r"pickled objects.*save model\.state_dict"):
        load(nn.Linear(3, 2))


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"PK\x03\x04cut"])
def test_a_damaged_file_is_named(content, load, tmp_path):
    (tmp_path / "bad.pth").write_bytes(content)
    with pytest.raises(pp.InputError, match=r"cannot read .*bad\.pth"):
        load(tmp_path / "bad.pth")


@pytest.mark.parametrize("path", [r"C:\best.pth", "C:/runs/best", "C:best.pth", r"C:\net.py:Net"])
def test_a_missing_path_on_a_drive_is_not_taken_for_code(path):
    with pytest.raises(pp.InputError, match=r"^C:.* does not exist$"):
        pp.load_model(path)
