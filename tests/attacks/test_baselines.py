"""What is particular to each paper's attack. `test_contract.py` has what they share."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import pointprobe as pp
from pointprobe.attacks import AOF, CW, IFGM, MIFGM, OPS, SSAOF, TSI, GeoA3, HiTADV, SSAttack, Tsai
from pointprobe.attacks.methods.hit_adv import Kernels

CLOUD = torch.randn(1, 40, 3, generator=torch.Generator().manual_seed(0)) / 4
CLOUD -= CLOUD.mean(dim=1, keepdim=True)


def beyond(place):
    """Class 0 while the mean x is below ``place``."""

    def model(points):
        x = 10 * (points[..., 0].mean(dim=1) - place)
        return torch.stack([0 * x, x], dim=1)

    return model


@pytest.mark.parametrize("attack", [AOF(), SSAttack(), SSAOF()], ids=lambda a: a.name)
def test_the_label_need_only_trail_the_best_wrong_class(attack):
    logits, criterion = torch.tensor([[0.0, 5, 4]]), pp.attacks.Untargeted(torch.tensor([0]))
    assert attack.view_loss(logits, criterion, logits).item() == pytest.approx(30 - 5, abs=1e-3)


@pytest.mark.parametrize("attack", [IFGM(), MIFGM(), OPS(samples=2)], ids=lambda a: a.name)
def test_steepest_steps_use_the_whole_budget(attack, pointnet, shapes):
    result = attack(pointnet, shapes.points[:3], shapes.labels[:3], budget=pp.L2(1))
    assert result.distances["l2"].mean() > 0.97


@pytest.mark.parametrize(
    ("attack", "steps"), [(Tsai(steps=80), 80), (CW(steps=80, rounds=2), 2 * 81)]
)
def test_a_search_that_stalls_still_runs_the_papers_schedule(attack, steps):
    assert attack(beyond(1), CLOUD, [0], budget=pp.Linf(1e-3)).steps.item() == steps


def test_the_hausdorff_form_counts_the_farthest_added_point():
    def model(points):  # Fooled once the heights of all points add up to 1.
        height = points[..., 2].sum(dim=1) - 1
        return torch.stack([0 * height, height], dim=1)

    attack = pp.attacks.AddPointsHausdorff(steps=60, rounds=1, penalty_weight=1)
    result = attack(model, torch.zeros(1, 8, 3), [0], budget=pp.Points(4))
    assert result.success.item()
    assert result.points[0, 8:, 2].tolist() == pytest.approx([0.25] * 4, abs=0.02)
    added = torch.tensor([[[0, 0, 0.5], [0, 0.1, 0]]])
    assert attack.size(added, added, torch.zeros(1, 8, 3)).item() == 0.25


def test_geoa3s_penalty_over_a_plane_is_the_papers_formula():
    clean, seen = CLOUD * torch.tensor([1, 1, 0]), []

    class Watched(GeoA3):
        def steer(self, gradient, points, context):
            seen.append((points, self.soft_constraint(context.task).distance(points, context)))
            return torch.randn_like(gradient)

    def bends(cloud):
        edges = cloud[cdist(cloud, cloud).argsort(axis=1)[:, 1:17]] - cloud[:, None]
        return np.abs(edges[..., 2] / np.linalg.norm(edges, axis=2)).mean(axis=1)

    Watched(steps=5, rounds=1)(beyond(1), clean, [0])
    points, found = seen[-1][0][0].numpy(), seen[-1][1].item()
    gaps = cdist(points, clean[0], "sqeuclidean")
    chamfer, hausdorff = gaps.min(1).mean() + gaps.min(0).mean(), gaps.min(1).max()
    assert found == pytest.approx(chamfer + 0.1 * hausdorff + (bends(points) ** 2).mean(), 1e-4)


def test_geoa3_doubles_its_weight_until_a_round_fails_and_then_bisects():
    weights = []

    class Watched(GeoA3):
        def steer(self, gradient, points, context):
            weight = context.searches.penalty_weight.value.item()
            weights.extend([weight] * (context.step.item() == 0))
            return torch.full_like(gradient, -1 if weight < 130 else 1)

    Watched(steps=2, rounds=8)(beyond(0.005), CLOUD, [0])
    assert weights == [10, 20, 40, 80, 160, 120, 140, 130]


def test_hit_adv_moves_each_point_by_the_weighted_mean_of_the_shifts():
    shifts, centres, widths = torch.randn(1, 5, 3), CLOUD[:, :5], 0.2 + torch.rand(1, 5)
    variables = Kernels(shifts, centres, widths, torch.rand(1, 5)).variables()
    weights = np.exp(-cdist(CLOUD[0], centres[0]) / (2 * widths.numpy() ** 2))
    moves = weights @ shifts[0].numpy() / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose((HiTADV().build(variables, CLOUD) - CLOUD)[0], moves, atol=1e-5)
    bend = HiTADV(recentre=True).build(variables, CLOUD) - CLOUD
    np.testing.assert_allclose(bend[0], moves - moves.mean(axis=0), atol=1e-5)


def test_hit_adv_centres_its_bends_on_the_rough_end_and_limits_their_shifts():
    cloud, seen = torch.rand(1, 400, 3) * torch.tensor([2, 0.5, 0.1]), []
    cloud[..., 2] *= cloud[..., 0] > 1.5

    class Watched(HiTADV):
        def start(self, task, budget):
            seen.append(super().start(task, budget))
            return seen[-1]

    attack = Watched(steps=8, rounds=1, centres=12, largest_shift=0.1, keep="strongest")
    attack = attack.changed(penalty_weight=1e-3)
    result = attack(beyond(5), cloud, [0])
    assert (Kernels.of(seen[0]).centres[0, :3, 0] > 1.3).all()
    assert (result.points - cloud)[0, :, 0].tolist() == pytest.approx([0.1] * 400, abs=1e-5)


@pytest.mark.parametrize("attack", [GeoA3(steps=2), HiTADV(steps=2)], ids=lambda a: a.name)
@pytest.mark.parametrize("size", [2, 5])
def test_curvature_needs_no_more_points_than_a_cloud_has(attack, size):
    assert attack(beyond(1), CLOUD[:, :size], [0]).points.shape == (1, size, 3)


def upside_down(points):
    """For clouds that point up: fooled by about one random rotation in ten."""
    depth = -points[..., 2].mean(dim=1) - 0.7
    return torch.stack([0 * depth, depth], dim=1)


UPRIGHT = pp.Dataset(torch.tensor([0.0, 0, 1]).expand(200, 4, 3), [0] * 200)


def test_a_shared_sampler_learns_from_earlier_clouds_which_rotations_work():
    def tries(sampler):
        asked = []

        def model(points):
            asked.extend(points[:, 0, 2] < 1)
            return upside_down(points)

        assert TSI(sampler=sampler)(model, UPRIGHT.points, UPRIGHT.labels).success.sum() > 195
        return sum(asked)

    assert tries("shared") < 0.8 * tries("own")


def test_the_control_of_a_rotation_gets_as_many_draws_as_the_attack():
    angles = np.random.default_rng(0).uniform(-np.pi, np.pi, (2, 10**5))
    chance = (np.cos(angles).prod(axis=0) < -0.7).mean()
    row = pp.evaluate(upside_down, UPRIGHT, attacks=[TSI(draws=8)]).summary.iloc[0]
    assert row["noise_success"] == pytest.approx(1 - (1 - chance) ** 8, abs=0.1)
