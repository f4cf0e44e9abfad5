"""AdvPC+."""

import shutil

import pytest
import torch
from torch import nn

import pointprobe as pp
from pointprobe.attacks import AdvPCPlus
from pointprobe.models.weights import BUNDLED


class Counted(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.points = model, 0

    def forward(self, points):
        self.points += points.shape[0] * points.shape[1] * points.requires_grad
        return self.model(points)


class Height(nn.Module):
    """Each class's logit is its weight times the mean of one coordinate."""

    def __init__(self, weights, axis):
        super().__init__()
        self.weights, self.axis = torch.tensor(weights), axis

    def forward(self, points):
        return self.weights * points[..., self.axis].mean(dim=1, keepdim=True)


def named(names, weights, axis, **interface):
    return pp.adapt(Height(weights, axis), class_names=names, layout="bnc", **interface)


CLOUDS = torch.rand(3, 64, 3, generator=torch.Generator().manual_seed(0)) - 0.5
PLAIN = AdvPCPlus(steps=4, gamma=0, warp=0, finishing_steps=0, guide=None)


def test_it_takes_at_most_200_passes_even_when_it_never_succeeds():
    model = Counted(lambda points: torch.tensor([99.0, 0]) + points.sin().mean(dim=1)[:, :2])
    guide = Counted(Height([1.0, -1], 2))
    victim, second = (pp.adapt(own, class_names=["bed", "cup"]) for own in (model, guide))
    model.points = guide.points = 0
    attack = AdvPCPlus(autoencoder=lambda points: points.flip(1), guide=second)
    assert not attack(victim, torch.rand(1, 256, 3), [0], budget=pp.L2(1.8)).success.item()
    assert guide.points == 256 * attack.steps and 60 < (model.points + guide.points) / 256 <= 200


def test_no_point_moves_further_than_the_cap(pointnet):
    data = pp.load_data("shapes", limit=2)

    def longest(cap):
        attack = AdvPCPlus(steps=5, gamma=0, finishing_steps=0, cap=cap)
        result = attack(pointnet, data.points, data.labels, budget=pp.L2(1.6))
        return (result.points - data.points).norm(dim=2).max()

    assert longest(3) <= 3 * 1.6 / 1024**0.5 + 1e-6 < longest(None) / 1.5


@pytest.mark.parametrize(("target", "sign"), [(1, 1), (2, -1)])
def test_the_guide_is_matched_by_name_and_seen_in_its_own_frame(target, sign):
    """The victim reads x alone. The guide reads its y, which is up, so it alone moves z."""
    victim = named(["Night Stand", "cup", "bed"], [0.0, 1, 1], 0)
    guide = named(["bed", "car", "cup", "night_stand"], [-1.0, 9, 1, 0], 1, up="y")
    found = PLAIN.changed(guide=guide)(victim, CLOUDS, [0] * 3, budget=pp.Linf(0.1), target=target)
    moves = (found.points - CLOUDS).mean(dim=1)
    torch.testing.assert_close(moves, torch.tensor([[0.1, 0, 0.1 * sign]] * 3), atol=1e-3, rtol=0)


def test_a_cloud_goes_unguided_if_the_guide_lacks_or_misses_its_classes():
    def guided(guide, labels, **goal):
        victim = named(["bed", "cup", "tram"], [0.0, 1, -1], 0)
        alone, both = (
            attack(victim, CLOUDS + 1, labels, budget=pp.L2(1), **goal).points
            for attack in (PLAIN, PLAIN.changed(guide=guide))
        )
        return (alone != both).flatten(1).any(dim=1).tolist()

    guide = named(["cup", "bed"], [1.0, -1], 2)
    assert guided(guide, [0, 1, 2]) == [True, True, False]
    assert guided(guide, [0, 0, 0], target=[1, 2, 1]) == [True, False, True]
    far_off = named(["cup", *"abcd", "bed"], [6.0, 5, 4, 3, 2, 1], 2)
    assert guided(far_off, [0, 1, 1]) == [False, True, True]
    assert not any(guided(named(["bed", "car"], [1.0, -1], 2), [0, 1, 2]))


def test_numbers_match_no_guide_and_the_run_says_so():
    guide, data = named(["0", "1"], [1.0, -1], 2), pp.Dataset(CLOUDS, [0, 1, 0])
    attacks = [PLAIN, PLAIN.changed(guide=guide)]
    run = pp.evaluate(Height([1.0, -1], 0), data, attacks=attacks)
    assert torch.equal(*(made.points for made in run.sets.values()))
    assert sum("goes without its guide" in note for note in run.notes) == 1


def test_a_run_is_not_continued_with_other_weights_in_the_guide(pointnet, shapes, tmp_path):
    path, data = tmp_path / "guide.safetensors", shapes.select(slice(2))
    given = {"attacks": [PLAIN.changed(guide=path)], "out": tmp_path / "run", "check": False}
    shutil.copy(BUNDLED / "robust.safetensors", path)
    pp.evaluate(pointnet, data, **given)
    shutil.copy(BUNDLED / "pointnet.safetensors", path)
    with pytest.raises(pp.InputError, match="advpc-plus"):
        pp.evaluate(pointnet, data, **given)


def test_an_ensemble_is_attacked_too_and_is_not_called_transfer(pointnet, shapes):
    data, other = shapes.select(slice(4)), Counted(pp.load_model("dgcnn"))
    attack = AdvPCPlus(steps=10, gamma=0, finishing_steps=0, guide=None)
    alone, together = (
        other(a(pointnet, data.points, data.labels, budget=pp.L2(1.8)).points).softmax(dim=1)
        for a in (attack, attack.changed(ensemble=[other]))
    )
    assert together[range(4), data.labels].mean() < alone[range(4), data.labels].mean() / 4
    given = {
        "attacks": ["advpc-plus,steps=1,ensemble=dgcnn"],
        "transfer": ["dgcnn"],
        "check": False,
    }
    assert any("show no transfer" in d for d in pp.evaluate(pointnet, data, **given).doubts)
    with pytest.raises(pp.InputError, match="the victim's classes"):
        few = attack.changed(ensemble=[lambda points: points.amax(dim=1)])
        few(pointnet, data.points, data.labels, budget=pp.L2(1))
