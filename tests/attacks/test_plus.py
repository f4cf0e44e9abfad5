"""AdvPC+."""

import pytest
import torch
from torch import nn

import pointprobe as pp
from pointprobe.attacks import AdvPCPlus


class Counted(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.points = model, 0

    def forward(self, points):
        self.points += points.shape[0] * points.shape[1] * points.requires_grad
        return self.model(points)


def test_it_takes_at_most_200_passes_even_when_it_never_succeeds():
    model = Counted(lambda points: torch.tensor([99.0, 0]) + points.sin().mean(dim=1)[:, :2])
    attack = AdvPCPlus(autoencoder=lambda points: points.flip(1))
    result = attack(model, torch.rand(1, 1024, 3), [0], budget=pp.L2(1.8))
    assert not result.success.item()
    assert 60 < model.points / 1024 <= 2 * attack.steps + attack.finishing_steps + 1 <= 200


def test_cohesion_gets_displaced_points_through_outlier_removal(pointnet):
    data = pp.load_data("shapes", limit=4)

    def left_after_sor(**settings):
        attack = AdvPCPlus(gamma=0, steps=30, finishing_steps=0, **settings)
        points = attack(pointnet, data.points, data.labels, budget=pp.L2(1.8)).points
        return pp.geometry.chamfer_one_way(pp.load_defense("sor")(points), data.points).mean()

    assert left_after_sor(cohesion=0.3) > 1.5 * left_after_sor(cohesion=0)


def test_an_ensemble_is_attacked_too_and_is_not_called_transfer(pointnet, shapes):
    data, other = shapes.select(slice(4)), Counted(pp.load_model("dgcnn"))
    attack = AdvPCPlus(steps=10, gamma=0, finishing_steps=0)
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
