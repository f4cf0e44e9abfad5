"""Per-point features travel from the file to the model, and budgets may be lengths."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import pointprobe as pp

pytestmark = pytest.mark.usefixtures("no_page")


def paint(points):
    """A colour that tells where a clean point is."""
    return 100 + 50 * points


def coloured(names=("red", "green", "blue")):
    points = torch.randn(4, 40, 3, generator=torch.Generator().manual_seed(0)) / 4
    points[..., 0] += 0.03 - points[..., 0].mean(dim=1, keepdim=True)
    features = paint(points).repeat(1, 1, 2)[..., : len(names)]
    return pp.Dataset(points, [0] * 4, features=features, feature_names=names)


class Seeing(nn.Linear):
    """Takes ``channels`` values a point, and notes those of every verdict."""

    def __init__(self, channels=6):
        super().__init__(channels, 2, bias=False)
        self.weight.data = torch.eye(2, channels)[:1] * torch.tensor([[9.0], [-9]])
        self.seen = []

    def forward(self, points):
        logits = super().forward(points).mean(dim=1)
        self.seen += list(points.detach())
        return logits


@pytest.mark.parametrize(
    ("attack", "defense"),
    [
        ("pgd", None),
        ("standard", "srs"),
        ("add-points,steps=3", None),
        ("saliency", "sor"),
        ("advpc-plus,steps=2", "autoencoder"),
    ],
)
def test_the_model_sees_the_datas_colours_and_no_normals(attack, defense):
    model, data = pp.adapt(Seeing(), probe_points=40), coloured()
    known = {tuple(row) for row in data.features.flatten(0, 1).tolist()}
    model.model.seen.clear()
    pp.evaluate(model, data, attacks=[attack], defenses=[defense] if defense else [], check=False)
    # The suite also tries built-in shapes, whose features are below 1.
    seen = [
        cloud[:, 3:] for cloud in model.model.seen if cloud[:, 3:].max() > 1 or attack != "standard"
    ]
    assert len(seen) > 12 and {tuple(row) for cloud in seen for row in cloud.tolist()} <= known


def test_moved_points_keep_their_features_and_added_ones_take_the_nearest(tmp_path):
    data = coloured()
    report = pp.evaluate(Seeing(), data, attacks=["pgd", "attach,steps=3"], out=tmp_path / "run")
    moved, added = pp.load_run(tmp_path / "run").sets.values()
    assert torch.equal(moved.features, data.features) and not torch.equal(moved.points, data.points)
    nearest = torch.cdist(added.points, data.points).argmin(dim=2)
    assert torch.equal(added.features, pp.geometry.gather(data.features, nearest))
    pp.save_set(added, tmp_path / "ply")
    scored = pp.score(tmp_path / "ply", [Seeing()]).clouds
    assert scored["prediction"].tolist() == report.clouds["prediction"].tolist()[4:]
    assert "is given each point's red, green, blue" in " ".join(report.notes)


def test_features_are_chosen_by_name_and_never_guessed():
    data = coloured(("red", "green", "blue", "intensity"))
    with pytest.raises(pp.InputError, match=r"takes 3 values .* choose with --features"):
        pp.evaluate(Seeing(), data, attacks=["noise"])
    with pytest.raises(pp.InputError, match="features are none"):
        pp.evaluate(Seeing(4), pp.Dataset(data.points, data.labels), attacks=["noise"])
    model = pp.adapt(Seeing(4), features=["intensity"])
    model.predict(data.points, data)
    assert torch.equal(model.model.seen[-1][:, 3], data.features[-1, :, 3])
    estimating = pp.adapt(Seeing(), normals=True)
    estimating.predict(data.points, data)
    torch.testing.assert_close(estimating.model.seen[-1][:, 3:].norm(dim=1), torch.ones(40))


def test_stored_normals_are_turned_with_the_models_up_axis():
    points = coloured().points
    data = pp.Dataset(points, features=points.clone(), feature_names=("nx", "ny", "nz"))
    model = pp.adapt(Seeing(), up="y")
    model.predict(points, data)
    torch.testing.assert_close(*model.model.seen[-1].chunk(2, dim=1))


def scans(folder, sizes):
    """The classes have one shape, 4 m across, and differ only in intensity."""
    random = np.random.default_rng(0)
    for number, size in enumerate(sizes):
        cloud = np.column_stack(
            [random.uniform(8, 12, (size, 3)), random.normal(50 + 100 * (number % 2), 9, size)]
        )
        (
            own := folder / ["dark", "bright"][number % 2] / ("test" if number < 8 else "train")
        ).mkdir(parents=True, exist_ok=True)
        np.save(own / f"{number}.npy", cloud)
    return folder


@pytest.mark.parametrize("architecture", ["pointnet2-ssg", "dgcnn"])
def test_a_trained_network_heeds_each_points_intensity(architecture, command, tmp_path):
    data, out = scans(tmp_path / "scans", [13, 400, 30, 90] * 4), tmp_path / "own.safetensors"
    options = ["--features", "all", "--points", 32, "--epochs", 1]
    assert command("train", architecture, "--data", data, "--out", out, *options)[0] == 0
    points = torch.rand(2, 32, 4, requires_grad=True)
    pp.load_model(out)(points)[:, 0].sum().backward()
    assert (points.grad[..., 3] != 0).double().mean() > 0.5


def test_a_network_learns_from_intensity_alone(command, tmp_path):
    data, out = scans(tmp_path / "scans", [13, 400, 30, 90] * 12), tmp_path / "own.safetensors"
    options = ["--features", "all", "--points", 32, "--epochs", 12, "--set", "batch_size=8"]
    assert command("train", "pointnet", "--data", data, "--out", out, *options)[0] == 0
    report = pp.evaluate(out, data, attacks=["fgsm"], budgets=["point-l2=2cm"])
    assert report.summary["clean_accuracy"].item() == 1


def test_a_hardened_file_remembers_its_interface_and_serves_for_transfer(
    command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    scans(tmp_path / "scans", [40] * 20)
    (tmp_path / "net.py").write_text(
        "import torch\nclass Net(torch.nn.Linear):\n"
        "    def __init__(self, classes): super().__init__(4, classes)\n"
        "    def forward(self, x): return super().forward(x).mean(1)\n"
    )
    options = "--arg classes=2 --model-up y --normalisation cube-centroid --points 32"
    options += " --adversarial online --compare 0"
    options += " --data scans --epochs 1 --out h.safetensors"
    status, _, errors = command("train", "net.py:Net", *options.split())
    assert status == 0, errors
    interface = pp.load_model("net.py:Net", weights="h.safetensors").interface
    assert (interface.up, interface.normalisation, interface.channels) == ("y", "cube-centroid", 4)
    other = "net.py:Net,weights=h.safetensors,up=x"
    report = pp.evaluate(
        "net.py:Net,weights=h.safetensors",
        "scans",
        attacks=["noise"],
        transfer=[other],
        check=False,
    )
    assert [model["interface"]["up"] for model in report.settings["models"].values()] == ["y", "x"]


class Own(pp.attacks.Attack):
    def propose(self, task, budget):
        return task.points + budget.epsilon * torch.tensor([1.0, 0, 0])


@pytest.mark.parametrize("attack", ["fgsm", "noise", Own()], ids=str)
def test_a_budget_in_metres_holds_in_each_clouds_own_space(attack, tmp_path):
    """Sparse and dense clouds, from 1 m to 27 m across, in one set."""
    random = np.random.default_rng(0)
    (tmp_path / "scans").mkdir()
    for number, size in enumerate([13, 13_000, 178, 178]):
        np.save(tmp_path / "scans" / f"{number}.npy", 3**number * random.random((size, 3)))
    model = pp.adapt(lambda points: points.mean(dim=1), output="logits")
    report = pp.evaluate(model, tmp_path / "scans", attacks=[attack], budgets=["point-l2=2cm"])
    (attacked,) = report.sets.values()
    before, after = (attacked.frame.leave(x) for x in (attacked.clean, attacked.points))
    moved = [np.linalg.norm(a - b, axis=1).max() for a, b in zip(after, before, strict=True)]
    assert 0.0199 < min(moved) <= max(moved) <= 0.02 + 1e-12
    assert report.summary["mean_point_l2_metres"].item() == pytest.approx(0.02, rel=0.01)
    assert "point-l2=2cm" in repr(report) and " cm " in repr(report)


def test_the_union_and_the_page_take_budgets_in_the_datas_unit(command, tmp_path, monkeypatch):
    """The clouds are 30 and 90 mm from the boundary, in millimetres."""
    monkeypatch.undo()
    points = (
        np.array([[[-1, 0, 0], [1, 0, 0], [0.09, 0, 0]], [[-1, 0, 0], [1, 0, 0], [0.27, 0, 0]]])
        * 1000
    )
    np.savez(tmp_path / "mm.npz", points=points, labels=[0, 0])
    (tmp_path / "net.py").write_text(
        "def net(x):\n    return x[..., :1].mean(1) * x.new_tensor([1, -1])"
    )
    options = "--unit mm --attack fgsm --budget linf=0.02m --budget linf=5cm --budget linf=100mm"
    given = [
        "--model",
        tmp_path / "net.py:net",
        "--data",
        tmp_path / "mm.npz",
        "--out",
        tmp_path / "run",
    ]
    assert command("evaluate", *given, *options.split())[0] == 0
    assert pd.read_csv(tmp_path / "run" / "worst_case.csv")["robust_accuracy"].tolist() == [
        1,
        0.5,
        0,
    ]
