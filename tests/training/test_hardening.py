"""Hardening against several threats, and the training of the robust design."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import pointprobe as pp
from pointprobe.attacks.suite.exchanging import Exchanging
from pointprobe.cli import hardening as cli
from pointprobe.models.weights import build
from pointprobe.training.density_attack import Threat, density_attack
from pointprobe.training.hardening import hardening
from pointprobe.training.limits import advice
from pointprobe.training.recipes import OWN_MODEL
from pointprobe.training.watching import Watch


@pytest.fixture(scope="module")
def data():
    return pp.load_data("shapes", "train", 24, points=64, classes=["airplane", "bottle"])


class Pooled(nn.Module):
    def __init__(self, pool=torch.amax):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 16))
        self.output, self.pool = nn.Linear(16, 40), pool

    def forward(self, points):
        return self.output(self.pool(self.layers(points), dim=1))


def stop_after_an_epoch(done, total, line):
    if line:
        raise KeyboardInterrupt


def test_a_batch_meets_every_default_threat(data):
    clean = data.points
    mixed = hardening("online", None, None, None, points=64).mixed(pp.adapt(Pooled()), data)
    offsets = (mixed - clean)[:12]
    moved = offsets.any(dim=2).sum(dim=1)
    is_linf = (offsets.abs().amax(dim=(1, 2)) - 0.05).abs() < 1e-4
    is_l2 = ~is_linf & (moved > 4) & (offsets.norm(dim=(1, 2)) <= 0.45)
    assert (is_linf.sum(), is_l2.sum(), (moved == 4).sum()) == (4, 4, 4)
    assert (mixed != clean).flatten(1).any(dim=1).tolist() == [True] * 18 + [False] * 6


def test_a_speck_of_a_cloud_is_not_damaged(data):
    specks = pp.Dataset(0.5 + 0.02 * data.points, data.labels)
    mixed = hardening("online", None, None, None, points=64).mixed(pp.adapt(Pooled()), specks)
    assert torch.equal(mixed, specks.points)


def test_named_threats_replace_the_default_ones():
    def options(budgets, corruptions):
        return hardening("online", None, budgets, None, corruptions).options().split()[3::2]

    assert options(None, []) == ["linf=0.05", "l2=1.8", "points=100", "modelnet40-c"]
    assert options(["l2=1", "points=5"], []) == ["l2=1", "points=5"]
    assert options(None, ["lidar"]) == ["lidar"]


@pytest.mark.parametrize(
    ("architecture", "settings", "message"),
    [
        ("pointnet", {"corruptions": ["lidar"]}, "need --adversarial"),
        ("pointnet", {"adversarial": "online", "corruptions": ["lidr"]}, "'lidar'"),
        ("pointnet", {"adversarial": "online", "attack": "pgd", "budget": "points=5"}, "a budget"),
        ("pointnet", {"adversarial": "fixed", "budget": ["l2=1", "l2=2"]}, "one budget"),
        ("robust", {"attack": "pgd"}, "made for its design"),
    ],
)
def test_threats_that_cannot_be_met_are_refused(architecture, settings, message, data, tmp_path):
    with pytest.raises(pp.InputError, match=message):
        pp.train(architecture, data, tmp_path / "a.safetensors", **settings)


def test_the_equivalent_follows_the_weights_as_they_change():
    clouds = pp.load_data("shapes", limit=12)
    layers = nn.Conv1d(3, 64, 1), nn.BatchNorm1d(64), nn.ReLU(), nn.Conv1d(64, 512, 1)
    layers += nn.BatchNorm1d(512), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Conv1d(512, 40, 1)
    model = pp.adapt(nn.Sequential(*layers).eval())
    adversary = hardening("online", None, None, None).ready_for(model, clouds)
    for _ in range(2):
        with adversary.victim(model) as victim:
            assert victim.equivalent.rewrites
            found = victim.attack_logits(clouds.points[:1], victim.origin(clouds.select([0])), 0)
            torch.testing.assert_close(found, model(clouds.points[:1]), atol=0.02, rtol=0.02)
        for weight in model.parameters():
            weight.data.add_(0.02 * torch.randn_like(weight))


@pytest.mark.parametrize(("spoilt", "kept"), [(20, 1), (3, None), (1, None)])
def test_an_earlier_epoch_is_kept_only_if_it_is_clearly_better(spoilt, kept):
    class Height(nn.Linear):
        def forward(self, points):
            return super().forward(points.mean(dim=1))

    heights = 0.2 + torch.arange(40) / 100
    clouds = pp.Dataset(heights[:, None, None].expand(40, 4, 3).clone(), [1] * 40)
    model = Height(3, 2)
    model.load_state_dict({"weight": torch.tensor([[0.0] * 3, [0, 0, 1]]), "bias": torch.zeros(2)})
    watch = Watch(pp.adapt(model), OWN_MODEL, hardening("online", None, "linf=0.001", None), clouds)
    assert "1.00 at linf=0.001" in watch.after_epoch(1)
    model.bias.data[0] = heights[spoilt] - 0.005
    watch.after_epoch(2)
    assert watch.restore_best() == kept
    assert (model.bias[0] == 0) == bool(kept)


@pytest.mark.parametrize("own", [True, False])
def test_interrupted_hardening_ends_with_the_same_weights(own, data, tmp_path):
    model, lines = Pooled() if own else "robust", []
    settings = {"adversarial": "online", "epochs": 2, "validation": data.select(slice(6))}
    settings |= {"budget": ["l2=0.5", "points=6"], "corruptions": ["cutout"]}
    whole = pp.train(model, data, tmp_path / "whole.safetensors", **settings)
    out = tmp_path / "a.safetensors"
    with pytest.raises(KeyboardInterrupt):
        pp.train(model, data, out, progress=stop_after_an_epoch, **settings)
    resumed = pp.train(model, data, out, progress=lambda *step: lines.append(step[2]), **settings)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    assert "validation accuracy" in lines[1]
    assert "at points=6" in lines[1]


def test_hardening_that_release_0_4_began_ends_as_it_would_have(tmp_path):
    class Mean(nn.Linear):
        def forward(self, points):
            return super().forward(points.mean(dim=1))

    released = Path(__file__).parent.parent / "released"
    model = Mean(3, 2)
    model.load_state_dict({"weight": torch.arange(6.0).view(2, 3) / 8, "bias": torch.zeros(2)})
    clouds = pp.Dataset((torch.arange(192.0) * 7 % 32).view(8, 8, 3) / 64, [0, 1] * 4)
    (tmp_path / "hardening.checkpoint").write_bytes(
        (released / "hardening.checkpoint").read_bytes()
    )
    settings = {"adversarial": "online", "epochs": 3, "validation": clouds}
    with pytest.raises(KeyboardInterrupt):
        pp.train(
            model,
            clouds,
            tmp_path / "hardening.safetensors",
            progress=stop_after_an_epoch,
            **settings,
        )
    resumed = pp.train(model, clouds, tmp_path / "hardening.safetensors", **settings)
    expected = load_file(released / "hardening_whole.safetensors")
    torch.testing.assert_close(resumed.model.state_dict(), expected)


@pytest.mark.parametrize("budget", [pp.Linf(0.05), pp.L2(1.8), pp.Points(100)], ids=str)
def test_the_density_attack_keeps_its_budget_and_lowers_the_lead(budget, shapes):
    model, clean = build("robust", 40).eval(), shapes.points[:3]
    labels = model(clean).argmax(dim=1)
    threat = Threat(budget, slice(2), torch.full((2,), budget.epsilon))
    attacked = density_attack(model, clean, labels, [threat], 2)
    assert torch.equal(attacked[2], clean[2])
    most = 2 * budget.epsilon if isinstance(budget, pp.Points) else budget.epsilon
    assert budget.distance(attacked, clean)[:2].tolist() == pytest.approx([most] * 2, rel=0.02)
    before, after = (pp.attacks.Untargeted(labels).margin(model(x)) for x in (clean, attacked))
    assert (after[:2] < before[:2]).all()


def test_only_a_model_that_a_few_points_decide_is_sent_to_the_robust_design(shapes):
    def said(model, accuracy):
        return advice(model, shapes.select([0, 1]), 0.9, {"l2=1": accuracy}, "THE COMMAND")

    assert said(Pooled(), 0.6) is None
    assert said(Pooled(), 0.1).endswith("THE COMMAND")
    assert "more epochs" in said(Pooled(pool=torch.mean), 0.1)


@pytest.mark.parametrize(("sizes", "early", "later"), [([64], 10, 10), ([64, 256], 26, 25)])
def test_the_time_left_is_told_early_and_after_every_epoch(sizes, early, later, monkeypatch):
    """At 6 seconds a step, for 100 steps; or for 48, and then 52 that take four times as long."""
    seconds, lines = iter([0, 100, 106, 112, 118, 124]), []
    monkeypatch.setattr(cli, "monotonic", lambda: next(seconds))
    progress = cli.foretelling(lambda done, total, line: lines.append(line), sizes)
    for done, line in [(1, None), (2, None), (3, None), (4, None), (5, None), (6, "epoch 1")]:
        progress(done, 104, line)
    assert list(filter(None, lines)) == [
        f"Training will take about {early} minutes.",
        f"epoch 1; about {later} minutes left",
    ]


def test_the_command_ends_with_the_comparison(command, tmp_path, monkeypatch, blank_figures):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(
        "import torch\nclass Net(torch.nn.Linear):\n"
        "    def __init__(self): super().__init__(3, 40)\n"
        "    def forward(self, x): return super().forward(x).amax(1)\n"
    )
    options = "--data shapes --limit 8 --points 32 --epochs 1 --out h.safetensors --compare 2"
    options += " --adversarial online --budget linf=0.5 --budget l2=3"
    status, printed, errors = command("train", "net.py:Net", *options.split())
    assert status == 0, errors
    assert "attacks within linf=0.5" in printed
    assert "attacks within l2=3" in printed
    assert len(list(tmp_path.glob("h.comparison/*/comparison.html"))) == 1


def test_a_model_is_not_hardened_in_a_frame_that_it_does_not_know(command, real_data, tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch, pointprobe as pp\nclass Net(torch.nn.Module):\n"
        "    def __init__(self): super().__init__(); self.inner = pp.load_model('robust')\n"
        "    def forward(self, x): return self.inner(x[..., [0, 2, 1]])\n"
    )
    options = ["--data", real_data / "modelnet40", "--limit", 40, "--adversarial", "online"]
    out = tmp_path / "h.safetensors"
    status, _, errors = command("train", f"{tmp_path}/net.py:Net", *options, "--out", out)
    assert status != 0
    assert "--model-up y" in errors
    assert not out.exists()


@pytest.mark.parametrize(("size", "count"), [(64, 20), (3, 20)])
def test_the_suites_attack_on_the_design_outdoes_adding_or_dropping_alone(size, count):
    model, budget = build("robust", 40).eval(), pp.Points(count)
    clouds = pp.load_data("shapes", limit=2, points=size).points
    goal = pp.attacks.Targeted(model(clouds).argmax(dim=1), model(clouds).argmin(dim=1))
    rivals = pp.attacks.Saliency(), pp.attacks.Attach(steps=12)
    exchanged, *others = (
        goal.margin(model(attack(model, clouds, goal, budget=budget).points)).sum()
        for attack in (Exchanging(steps=12), *rivals)
    )
    assert exchanged < min(others)


class Blurring(nn.Module):
    """Sees the mean height, and has a gradient that is mostly noise."""

    def forward(self, points):
        heights = points[..., 2]
        noise = 5 * (-1) ** torch.arange(points.shape[1]) * (heights - heights.detach())
        score = (heights + noise).mean(dim=1)
        return torch.stack([score, -score], dim=1)


def test_one_quick_attack_moves_patches_and_the_other_single_points():
    line = torch.linspace(-1, 1, 1024)[None, :, None] * torch.tensor([1.0, 0, 0])
    cloud, budget = pp.Dataset(line, torch.tensor([0])), pp.Linf(0.05)
    adversary = hardening("online", None, budget, None)
    patches, points = (
        found[0][:, 2] for found in adversary.watched(pp.adapt(Blurring()), cloud, budget)
    )
    assert patches.mean() < -0.045
    # The signs of the gradient itself alternate, and leave the mean where it is.
    assert points.abs().mean() > 0.045 and points.mean().abs() < 0.001
