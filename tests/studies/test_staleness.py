"""After any change, a rerun gives what a fresh folder gives, or is refused with the reason."""

import json
import random
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import pointprobe as pp
from pointprobe.pipeline.fingerprints import fingerprint

pytestmark = pytest.mark.usefixtures("no_page")

# Each value has a place of its own in the project. All but the data's act only on a cloud that has
# been attacked, as the clean ones have z = 0, so that no probe of clean clouds can tell them apart.
FILES = {
    "net.py": """
import json, os, pathlib, torch
import util
SETTINGS = {{"weight": {table}}}
def read(): return json.loads((pathlib.Path(__file__).parent / "config.json").read_text())["weight"]
class Net(torch.nn.Module):
    weight = {attribute}
    def __init__(self, given, made):
        super().__init__()
        self.given, self.made, self.scale = given, made, torch.nn.Parameter(torch.tensor(1.0))
    @staticmethod
    def static(): return {static}
    def forward(self, points):
        from lazy import WEIGHT
        weight = self.weight + self.static() + self.given + self.made + SETTINGS["weight"]
        weight = weight + util.WEIGHT + WEIGHT + read() + self.scale
        x = points[..., 0].mean(dim=1) + weight * points[..., 2].mean(dim=1)
        return 10 * torch.stack([x, -x], dim=1)
def build(given): return Net(given, {factory})
""",
    "util.py": "WEIGHT = {helper}",
    "lazy.py": "WEIGHT = {lazy}",
    "config.json": '{{"weight": {config}}}',
    "mine.py": """
import pathlib, torch
import pointprobe as pp
SETTINGS = {{"share": {defense}}}
def flatten(points): return points * torch.tensor([1, 1, SETTINGS["share"] / 2])
class Sink(pp.attacks.Attack):
    def propose(self, task, budget):
        share = {attack} + float((pathlib.Path(__file__).parent / "share.txt").read_text())
        return task.points - share * budget.epsilon / 5 * torch.tensor([0, 0, 1])
""",
    "share.txt": "{attack_file}",
    "study.toml": """
models = ["net"]
attacks = ["fgsm", "mine.py:Sink"]
budgets = ["linf=0.02"]
defenses = ["mine.py:flatten"]
data = "clouds.npz"
check = false
[model.net]
source = "net.py:build"
weights = "best.pth"
arguments = {{ given = {argument} }}
class_names = {class_names}
""",
}
IN_FILES = ["table", "attribute", "static", "factory", "helper", "lazy", "config", "argument"]
PLACES = [*IN_FILES, "defense", "attack", "attack_file", "weights", "classes", "units", "ids"]


def write(folder, **changed):
    """Every place holds 1, but for those that are ``changed``."""
    values = dict.fromkeys(PLACES, 1) | changed
    names = ["right", "left"] if values["classes"] == 1 else ["left", "right"]
    folder.mkdir(exist_ok=True)
    for name, text in FILES.items():
        (folder / name).write_text(text.format(**values, class_names=names))
    torch.save({"scale": torch.tensor(float(values["weights"]))}, folder / "best.pth")
    points = np.random.default_rng(0).normal(size=(6, 8, 3)) * [1, 1, 0]
    points = 4 * (points - (points.max(1) + points.min(1))[:, None] / 2) * 1024 ** values["units"]
    labels = (points[..., 0].mean(axis=1) < 0).astype(int)
    ids = [f"{values['ids']}-{n}" for n in range(6)]
    np.savez(
        folder / "clouds.npz", points=points, labels=labels, ids=ids, class_names=["right", "left"]
    )
    return folder / "study.toml"


def assert_same(report, fresh):
    pd.testing.assert_frame_equal(report.clouds, fresh.clouds)
    saved = pp.load_run(report.folder).sets
    for key, expected in fresh.sets.items():
        assert torch.equal(saved[key].points, expected.points)
        assert saved[key].ids == expected.ids
        assert torch.equal(saved[key].metres, expected.metres)


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def check_one_change(place, value, folder, **running):
    first = pp.run_study(write(folder / "project"), folder / "run", **running)
    before, study = snapshot(first.folder), write(folder / "project", **{place: value})
    fresh = pp.run_study(study, folder / "fresh")
    assert place == "units" or not fresh.clouds.equals(first.clouds)
    with pytest.raises(pp.InputError, match="different study"):
        pp.run_study(study, first.folder, **running)
    assert_same(pp.run_study(study, folder / "reusing", reuse=[first.folder], **running), fresh)
    if place in ("helper", "weights", "ids"):  # Any refusal leads to a folder beside it.
        beside = pp.run_study(study, first.folder, or_beside=True, **running)
        assert_same(beside, fresh)
        assert pp.run_study(study, first.folder, or_beside=True, **running).folder == beside.folder
    assert snapshot(first.folder) == before


@pytest.mark.parametrize("place", PLACES)
def test_a_change_anywhere_is_never_served_old_results(place, tmp_path):
    value = -20 if place in [*IN_FILES, "weights"] else 2
    check_one_change(place, value, tmp_path)


@pytest.mark.parametrize("where", ["here", "cluster"])
def test_a_random_change_gives_a_rerun_equal_to_a_fresh_run(where, request, tmp_path):
    """The cluster's workers outlive every run, and the project keeps its path."""
    running = {"scheduler": request.getfixturevalue("address")} if where == "cluster" else {}
    draws, changes, runs = random.Random(where), {}, []
    for turn, place in enumerate(["weights", *draws.sample(PLACES, 3)]):
        study = write(tmp_path / "project", **changes)
        rerun = pp.run_study(study, tmp_path / "run", or_beside=True, reuse=runs, **running)
        assert_same(rerun, pp.run_study(study, tmp_path / f"fresh{turn}"))
        runs.append(rerun.folder)
        changes[place] = draws.choice([-9, -3, 0, 2]) if place not in ("units", "classes") else 2


def test_the_command_keeps_arguments_apart_and_its_guard_fails(command, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "project").parent)
    given = [
        "evaluate",
        "--model",
        "net.py:build",
        "--weights",
        "best.pth",
        "--data",
        "clouds.npz",
        "--attack",
        "fgsm",
    ]
    given += ["--budget", "linf=0.01", "--fail-under", 50]
    status, _, errors = command(*given, "--arg", "given=-8")
    assert status == 0, errors
    assert command(*given, "--arg", "given=90")[0] == 3
    manifests = [
        json.loads(f.read_text()) for f in tmp_path.glob("project/pointprobe-runs/*/run.json")
    ]
    assert {m["models"]["net.py:build"]["arguments"]["given"] for m in manifests} == {"-8", "90"}


def height(points, weight=1.0):
    x = points[..., 0].mean(dim=1) + weight * points[..., 2].mean(dim=1)
    return torch.stack([x, -x], dim=1)


def scale(points, f):
    return points * torch.tensor([1, 1, f])


FLAT = pp.Dataset(
    torch.linspace(0.01, 0.1, 10)[:, None, None] * torch.eye(3)[0].expand(8, 3), [0] * 10
)


def accuracy(model, folder, **settings):
    report = pp.evaluate(
        model, FLAT, attacks=["fgsm"], budgets=["linf=0.024"], **{"under": folder} | settings
    )
    return report.worst_case["robust_accuracy"].iloc[-1]


def test_values_that_are_only_in_memory_count_too(tmp_path, monkeypatch):
    table = {"weight": 1.0}

    class Net(torch.nn.Module):
        weight = 0.0

        def forward(self, points):
            import os

            return height(points, self.weight + table["weight"] + float(os.environ["EXTRA"]))

    monkeypatch.setenv("EXTRA", "0")
    found = [accuracy(Net(), tmp_path)]
    table["weight"] = 0.0
    found.append(accuracy(Net(), tmp_path))
    Net.weight = 2.0
    found.append(accuracy(Net(), tmp_path))
    monkeypatch.setenv("EXTRA", "1")
    found.append(accuracy(Net(), tmp_path))
    found += [accuracy(height, tmp_path, defenses=[partial(scale, f=f)]) for f in (1.0, 0.0)]
    assert found == [0.6, 0.8, 0.3, 0.1, 0.6, 0.8]
    assert len(list(tmp_path.iterdir())) == 6


def test_a_models_own_logs_do_not_stop_it_resuming(tmp_path):
    calls, gradients = [], []

    def logged(points):
        calls.append(len(points))
        gradients.extend([1] * points.requires_grad)
        return height(points)

    first = accuracy(logged, None, out=tmp_path)
    made = len(gradients)
    assert (accuracy(logged, None, out=tmp_path), len(gradients)) == (first, made)


def test_a_change_that_no_fingerprint_can_see_is_found_by_the_logits(tmp_path):
    """The weight lives in a module of the standard library, which is known by its name alone."""

    def hidden(points):
        return height(points, json.weight)

    try:
        json.weight = 1.0
        assert accuracy(hidden, None, out=tmp_path / "run") == accuracy(hidden, tmp_path) == 0.6
        json.weight = -3.0
        with pytest.raises(pp.InputError, match=r"hidden has changed \(its outputs\)"):
            accuracy(hidden, None, out=tmp_path / "run")
        assert accuracy(hidden, tmp_path) == 0.1
    finally:
        del json.weight


def test_other_neighbours_for_dgcnn_are_not_served_from_another_run(tmp_path):
    def run(k, name, **settings):
        model = {"net": {"source": "dgcnn", "arguments": {"k": k}}}
        data = {"source": "shapes", "limit": 2, "points": 128}
        study = {"models": "net", "model": model, "attacks": "fgsm", "data": data, "check": False}
        return pp.run_study(study, tmp_path / name, **settings)

    first, fresh = run(20, "first"), run(3, "fresh")
    assert not torch.equal(*(next(iter(r.sets.values())).points for r in (first, fresh)))
    assert_same(run(3, "reusing", reuse=[first.folder]), fresh)


@pytest.mark.parametrize("name", ["pointnet", "pointnet2-ssg", "dgcnn", "pct", "robust"])
def test_a_network_as_built_is_the_same_after_use(name):
    """So it need not be run to be identified, unless a part of it is the user's."""
    network = pp.load_model(name)
    before = fingerprint(network)
    network(torch.rand(1, 64, 3).requires_grad_()).sum().backward()
    assert network.is_as_built and fingerprint(network) == before
    with network.register_forward_hook(print):
        assert not network.is_as_built
    network.extra = type("Own", (torch.nn.Module,), {})()
    assert not network.is_as_built


def test_two_repositories_with_a_util_each_run_their_own(tmp_path):
    for version, sign in (("v1", 1), ("v2", -1)):
        (tmp_path / version).mkdir()
        (tmp_path / version / "util.py").write_text(f"SIGN = {sign}")
        (tmp_path / version / "net.py").write_text(
            "import torch, util\ndef Net(p):\n"
            "    return util.SIGN * torch.stack([p[..., 0].mean(1), -p[..., 0].mean(1)], 1)"
        )
    first, second = (f"{tmp_path}/{version}/net.py:Net" for version in ("v1", "v2"))
    report = pp.evaluate(first, FLAT, attacks=["noise"], transfer=[second], check=False)
    assert report.summary["clean_accuracy"].tolist() == [1, 0]


def test_a_damaged_set_is_written_again(tmp_path):
    report = pp.evaluate(height, FLAT, attacks=["fgsm"], out=tmp_path)
    (file,) = tmp_path.glob("clouds/*")
    file.write_bytes(file.read_bytes()[:300])
    assert_same(pp.evaluate(height, FLAT, attacks=["fgsm"], out=tmp_path), report)


def test_a_worker_with_another_version_is_refused(address, tmp_path, monkeypatch):
    from pointprobe.pipeline import executors

    theirs = executors.versions() | {"torch": "1.0"}
    monkeypatch.setattr(executors, "versions", lambda: theirs)
    with pytest.raises(pp.InputError, match=r"a worker has torch .* this command has 1\.0"):
        pp.run_study(write(tmp_path / "project"), tmp_path / "run", scheduler=address)


def test_new_ids_for_the_same_clouds_get_a_new_folder(tmp_path):
    folders = {
        pp.evaluate(height, replace(FLAT, ids=ids), attacks=["noise"], under=tmp_path).folder
        for ids in ((), (), tuple("abcdefghij"))
    }
    assert len(folders) == 2
