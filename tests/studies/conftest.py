import numpy as np
import pytest

NET = '''
import os, pathlib
import torch


class Net(torch.nn.Module):
    """Left or right of `split`. It logs each gradient pass, and obeys a file named `fate`."""

    def __init__(self, split=0.0):
        super().__init__()
        self.split, self.scale = split, torch.nn.Parameter(torch.tensor(10.0))

    def forward(self, points):
        here = pathlib.Path(__file__).parent
        if points.requires_grad:
            with (here / "passes").open("a") as log:
                log.write(f"{os.getpid()}\\n")
            fate = here / "fate"
            if fate.exists() and len(list(here.glob("*/jobs/*.npz"))) >= 2:
                try:
                    kind = fate.rename(here / "met").read_text()
                except FileNotFoundError:  # The other worker met it first.
                    return self(points)
                if kind == "kill":
                    os.kill(os.getpid(), 9)
                raise KeyboardInterrupt
        x = points[:, :, 0].mean(dim=1) - self.split + 0 * points[:, :, 2].sum(dim=1)
        return self.scale * torch.stack([x, -x], dim=1)
'''
STUDY = """
models = ["net"]
attacks = ["3d-adv,steps=12", "noise"]
budgets = ["linf=0.05", "l2=0.4"]
data = "clouds.npz"

[model.net]
source = "net.py:Net"
class_names = ["right", "left"]

[model.other]
source = "net.py:Net"
arguments = { split = 0.02 }
class_names = ["right", "left"]
"""


class Project:
    """A user's folder: a model file, some small clouds and a study."""

    def __init__(self, folder):
        self.folder, self.study = folder, folder / "study.toml"
        folder.mkdir()
        (folder / "net.py").write_text(NET)
        self.fill(16)
        self.write()

    def fill(self, count):
        """60 clouds take three jobs for each attack."""
        points = np.random.default_rng(0).normal(size=(count, 16, 3))
        points /= np.linalg.norm(points, axis=2, keepdims=True)
        labels = (points[..., 0].mean(axis=1) < 0).astype(int)
        names = ["right", "left"]
        np.savez(self.folder / "clouds.npz", points=points, labels=labels, class_names=names)

    def write(self, **replacements):
        """The study, with top-level keys replaced or added."""
        lines = [line for line in STUDY.splitlines() if line.split(" = ")[0] not in replacements]
        added = [f"{key} = {value}" for key, value in replacements.items()]
        self.study.write_text("\n".join(added + lines))

    def doom(self, kind):
        """Have the model "kill" or "interrupt" its process once, after two jobs are saved."""
        (self.folder / "fate").write_text(kind)

    def passes(self):
        """The process of each gradient pass since the last call."""
        log = self.folder / "passes"
        found = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return found

    def results(self, run):
        files = [*sorted((self.folder / run).glob("*.csv"))]
        clouds = sorted((self.folder / run / "clouds").iterdir())
        return [f.read_bytes() for f in files] + [np.load(f)["points"].tobytes() for f in clouds]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path / "project")
