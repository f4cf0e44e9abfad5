"""Users' models, in the forms they come in, all give the logits of the plain form."""

import argparse
import io
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import pointprobe as pp
from pointprobe.models.weights import build


class Tiny(nn.Module):
    def __init__(self, classes=5):
        super().__init__()
        self.shared, self.out = nn.Conv1d(3, 16, 1), nn.Linear(16, classes)

    def forward(self, x):
        return self.out(self.shared(x).amax(2))


@pytest.fixture
def tiny():
    return Tiny()


@pytest.fixture
def points(shapes):
    return shapes.points[:3]


def assert_same_scores(found, expected):
    torch.testing.assert_close(found.log_softmax(1), expected.log_softmax(1), atol=1e-5, rtol=1e-4)


FORMS = {
    "channels last": lambda net: lambda x: net(x.mT),
    "channels first": lambda net: net,
    "tuple": lambda net: lambda x: (net(x).log_softmax(1), torch.eye(3).expand(len(x), 3, 3), None),
    "features first": lambda net: lambda x: [net.shared(x).amax(2), net(x)],
    "dict": lambda net: lambda x: {"box": x[:, :, 0], "logits": net(x), "name": "tiny"},
    "probabilities": lambda net: lambda x: net(x).softmax(1),
    "trailing axis": lambda net: lambda x: net(x)[:, :, None],
    "one cloud only": lambda net: lambda x: net(x.view(1, 3, x.shape[2]))[0],
    "never one cloud": lambda net: lambda x: net(x).squeeze().log_softmax(1),
    "in place": lambda net: lambda x: net(x.mul_(2).mT / 2),
    "pos and batch": lambda net: lambda pos, batch=None: net(pos.view(batch.max() + 1, -1, 3).mT),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_probe_settles_the_interface(form, tiny, points):
    before = points.clone()
    adapted = pp.adapt(FORMS[form](tiny))
    for batch in (points, points[:1]):
        assert_same_scores(adapted(batch), tiny(batch.mT))
    assert torch.equal(points, before)


def test_a_double_precision_model_is_attacked(tiny, points):
    labels = tiny(points.mT).argmax(1)
    assert pp.attacks.Adv3D()(tiny.double(), points, labels, budget=pp.Linf(2)).success.all()


def test_normals_come_from_the_attacked_points():
    def mean_normal(x):
        return x[..., 3:].abs().mean(1) @ torch.eye(3)

    flat = torch.rand(1, 200, 3) * torch.tensor([1, 1, 0])
    classifier = pp.adapt(mean_normal, normals=True, output="logits")
    assert classifier.predict(flat, pp.Dataset(flat)).item() == 2
    assert classifier.predict(flat.flip(2), pp.Dataset(flat)).item() == 0
    assert pp.adapt(nn.Sequential(nn.Linear(6, 1), nn.Flatten())).interface.channels == 6


@pytest.mark.parametrize(("normalisation", "corner"), [("centroid", 3**-0.5), ("cube", 1)])
def test_normalisation_is_fixed_from_the_clean_cloud(normalisation, corner):
    clean = torch.tensor([[[0.1, 0.1, 0.1], [0.5, 0.5, 0.5]]])
    last_point = pp.adapt(lambda x: x[:, -1], normalisation=normalisation, output="logits")
    for points, expected in ((clean, corner), (clean + 0.2, 2 * corner)):
        found = last_point.verdict_logits(points, pp.Dataset(clean))
        assert found[0].tolist() == pytest.approx([expected] * 3)


def test_a_model_that_fits_nothing_is_refused_with_its_own_error():
    with pytest.raises(pp.InputError, match=r"no known input.*\[B, N, 3\]: RuntimeError"):
        pp.adapt(nn.Linear(17, 2))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("kind", ["script", "export"])
def test_compiled_files_load_and_can_be_attacked(kind, tiny, points, tmp_path):
    path = tmp_path / f"model.{'pt' if kind == 'script' else 'pt2'}"
    if kind == "script":
        torch.jit.script(tiny).save(path)
    else:  # With its sizes built in: two clouds of 256 points.
        torch.export.save(torch.export.export(tiny, (points[:2].mT.contiguous(),)), path)
    model = pp.load_model(path)
    assert_same_scores(model(points), tiny(points.mT))
    assert pp.attacks.Adv3D()(
        model, points, model(points).argmax(1), budget=pp.Linf(2)
    ).success.all()


@pytest.mark.parametrize("style", ["bare", "parallel", "nested", "lightning", "safetensors"])
def test_code_takes_arguments_and_weights_however_they_were_saved(style, points, tmp_path):
    trained, path = Tiny(classes=3), tmp_path / f"weights.{style}"
    state = trained.state_dict()
    saved = {
        "parallel": {f"module.{key}": value for key, value in state.items()},
        "nested": {
            "acc": np.float64(0.9),
            "args": argparse.Namespace(k=1),
            "model_state_dict": state,
        },
        "lightning": {"epoch": 3, "state_dict": {f"model.{k}": v for k, v in state.items()}},
    }.get(style, state)
    (save_file if style == "safetensors" else torch.save)(saved, path)
    model = pp.load_model(f"{__file__}:Tiny", weights=path, arguments={"classes": 3})
    assert_same_scores(model(points), trained(points.mT))
    with pytest.raises(pp.InputError, match=r"out.weight is \[3, 16\], not \[5, 16\]"):
        pp.load_model(f"{__file__}:Tiny", weights=path)


def test_a_file_finds_its_own_package(points, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    package = tmp_path / "their_nets"
    package.mkdir()
    (package / "__init__.py").write_text("SCALE = 2")
    (package / "net.py").write_text(
        "from . import SCALE\ndef build():\n    return predict\n"
        "def predict(x):\n    return SCALE * x[:, 0]"
    )
    for reference in (
        f"{package}/net.py:build",
        f"{package}/net.py:predict",
        "their_nets.net:build",
    ):
        assert torch.equal(pp.load_model(reference)(points), 2 * points[:, 0])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickled_code_is_never_run(tmp_path):
    torch.save({"state_dict": Trap(tmp_path / "sprung")}, tmp_path / "model.pth")
    with pytest.raises(pp.InputError, match="pickled objects"):
        pp.load_model(tmp_path / "model.pth")
    assert not (tmp_path / "sprung").exists()


def test_pickled_code_in_an_exported_program_is_never_run(tiny, points, tmp_path):
    program = torch.export.export(tiny, (points.mT.contiguous(),))
    program._example_inputs = ((Trap(tmp_path / "sprung"),), {})
    torch.export.save(program, tmp_path / "model.pt2")
    with pytest.raises(pp.InputError, match="pickled objects"):
        pp.load_model(tmp_path / "model.pt2")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("member", ["serialized_state_dict.json", "serialized_constants.json"])
def test_pickled_code_under_a_harmless_name_is_never_run(member, tmp_path):
    torch.save({"a": Trap(tmp_path / "sprung")}, payload := io.BytesIO())
    with zipfile.ZipFile(tmp_path / "model.pt2", "w") as archive:
        archive.writestr("serialized_exported_program.json", "{}")
        archive.writestr(member, payload.getvalue())
    with pytest.raises(pp.InputError, match="pickled objects"):
        pp.load_model(tmp_path / "model.pt2")


def as_if_defense(key):
    key = re.sub(r"^(feat\.(stn\.)?conv\d|feat\.stn\.fc[12]|fc1)\.", r"\1.0.", key)
    key = re.sub(r"^(feat\.(stn\.)?)bn([123])\.", r"\1conv\3.1.", key)
    for norm, layer in (
        ("feat.stn.bn4", "feat.stn.fc1"),
        ("feat.stn.bn5", "feat.stn.fc2"),
        ("bn1", "fc1"),
    ):
        key = re.sub(rf"^{norm}\.", f"{layer}.1.", key)
    return f"module.{key}"


@pytest.mark.parametrize(
    ("architecture", "arguments", "rename"),
    [
        ("pointnet", {}, str),
        ("pointnet", {"normals": True}, str),
        ("pointnet", {"feature_transform": False}, as_if_defense),
        ("pointnet2-ssg", {}, str),
        ("pointnet2-msg", {"normals": True}, str),
        ("dgcnn", {}, "module.{}".format),
    ],
)
def test_well_known_checkpoints_load_into_our_networks(
    architecture, arguments, rename, points, tmp_path
):
    theirs = build(architecture, 9, **arguments).eval()
    for buffer in theirs.buffers():
        buffer.copy_(torch.rand(buffer.shape) + 0.1)
    torch.save(
        {rename(key): value for key, value in theirs.state_dict().items()}, tmp_path / "m.t7"
    )
    model = pp.load_model(tmp_path / "m.t7")
    y_up = points[..., [0, 2, 1]] * torch.tensor([1, 1, -1])
    if arguments.get("normals"):
        y_up = torch.cat([y_up, pp.geometry.estimate_normals(y_up)], dim=2)
    assert type(model.model) is type(theirs)
    torch.testing.assert_close(model(points), theirs(y_up))
    with pytest.raises(pp.InputError, match=f"holds a {architecture}, not a ldgcnn"):
        pp.load_model("ldgcnn", weights=tmp_path / "m.t7")


def test_verdicts_are_in_full_precision_whatever_the_caller_has_set():
    model, points = nn.Sequential(nn.Flatten(), nn.Linear(3072, 40)), torch.randn(2, 1024, 3)
    settings = []
    classifier, data = pp.adapt(model), pp.Dataset(points)
    expected = classifier.verdict_logits(points, data)
    model.register_forward_hook(lambda *_: settings.append(torch.get_float32_matmul_precision()))
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            assert torch.equal(classifier.verdict_logits(points, data), expected)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert set(settings) == {"highest"}
