"""Every `pointprobe` command of a `console` block runs, on stand-ins for its data and its model."""

import re
import shlex
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import pointprobe as pp
from pointprobe.data.label_sets import KITTI_CLASSES

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```console\n(.*?)^```", re.MULTILINE | re.DOTALL)
STAND_INS = """
import torch

class Classifier(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 40)

    def forward(self, points):
        return super().forward(points).amax(dim=1)

class Segmenter(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 19)
"""
BRIEF = {
    # With class names, the bundled references would be audited too.
    "audit": "--data unnamed.npz --points 64 --limit 1 --no-check",
    "evaluate": "--points 64 --limit 2 --no-check",
    "train": "--points 64 --limit 4 --epochs 1 --compare 1 --no-check",
    "generate": "--dry-run",
    "reproduce": "--data shapes --limit 1 --model pointnet --dry-run",
}
# These name parts of a user's own model, other runs or a cluster.
LEFT_OUT = ("--arg", "--weights", "--class-names", "--reuse", "--training-data", "--scheduler")


def commands_of(page):
    text = "".join(BLOCK.findall(page.read_text("utf-8"))).replace("\\\n", "")
    shared = "".join(re.findall(r'REST="(.*)"', text))
    lines = re.findall(r"^(?:\$ )?pointprobe (.*)", text, re.MULTILINE)
    return [shlex.split(line.replace("$REST", shared)) for line in lines]


def shrunk(words, segments):
    """Where an option repeats, the last one counts."""
    own = f"net.py:{'Segmenter' if segments else 'Classifier'}"
    kept = [
        "clouds.npz" if before == "--data" else own if ".py:" in word else word
        for before, word in pairwise(["", *words])
        if before not in LEFT_OUT and word not in LEFT_OUT
    ]
    # An audit of a bundled network is slow, and the example's class is not in the stand-in data.
    others = {"bolt": "chair"} | ({"pointnet": own} if words[0] == "audit" else {})
    brief = BRIEF.get(words[0], "")
    if words[0] == "reproduce" and words[1].startswith("advgcgan"):
        brief += " --limit 2 --training-limit 8"
    return *(others.get(word, word) for word in kept), *brief.split()


def write_stand_ins(segments):
    Path("net.py").write_text(STAND_INS)
    Path("study.toml").write_text('attacks = "fgsm"\n[data]\nlimit = 1\npoints = 64\n')
    data = pp.load_data("shapes", limit=12, points=64, classes=["chair", "table"])
    arrays = {"points": torch.cat([data.points, data.points[..., :1]], dim=2)}
    if segments:
        road = KITTI_CLASSES.index("road")
        arrays["point_labels"] = road * (data.points[..., 2] < 0)
        arrays["point_class_names"] = KITTI_CLASSES
    else:
        arrays["labels"] = data.labels
    np.savez("unnamed.npz", **arrays)
    np.savez("clouds.npz", **arrays, **{} if segments else {"class_names": data.class_names})
    if not segments:
        scans = replace(pp.load_data("clouds.npz").select(slice(4)), fingerprints=())
        pp.train("pointnet", scans, "sydney.safetensors", features=["all"], epochs=1)
    Path("modelnet_c").mkdir()
    for name in ("clean", "jitter_0"):
        with h5py.File(f"modelnet_c/{name}.h5", "w") as file:
            file["data"], file["label"] = data.points, data.labels


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if commands_of(page)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.usefixtures("no_page", "blank_figures", "brief_searches")
def test_the_commands_run(page, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    segments = page.name == "segmentation.md"
    write_stand_ins(segments)
    if page.name == "audit.md":  # It goes on to compare two runs.
        for out in ("before", "after"):
            pp.evaluate("pointnet", "clouds.npz", attacks=["fgsm"], out=out, check=False)
    for words in dict.fromkeys(shrunk(words, segments) for words in commands_of(page)):
        if "--out" in words:  # Pages use one name for several results.
            out = Path(words[words.index("--out") + 1])
            shutil.rmtree(out) if out.is_dir() else out.unlink(missing_ok=True)
        status, _, errors = command(*words)
        is_guarded = "--fail-under" in words and re.search("^failed: |cannot pass", errors, re.M)
        assert status == 0 or is_guarded, f"{shlex.join(words)}: {errors}"
