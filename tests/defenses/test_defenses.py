import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

import pointprobe as pp
from pointprobe.defenses import DEFENSES
from pointprobe.reporting import analysis


def shuffle(points):
    return points[:, torch.randperm(points.shape[1])]


@pytest.mark.parametrize("source", [*DEFENSES, shuffle])
def test_a_cloud_is_treated_alike_in_any_batch_and_differently_by_seed(source, shapes):
    settings = {"model": "pointnet"} if source == "pointcvar" else {}
    defense, state = pp.load_defense(source, **settings), torch.get_rng_state()
    cleaned = defense(shapes.points)
    assert cleaned.shape == (10, 1024 if source == "autoencoder" else 256, 3)
    assert torch.equal(defense([shapes.points[0, :50], shapes.points[3]])[1], cleaned[3])
    assert torch.equal(defense(shapes.points, seed=1), cleaned) == (
        source in ("autoencoder", "low-pass")
    )
    assert torch.equal(torch.get_rng_state(), state)
    assert defense(torch.zeros(1, 1, 3)).isfinite().all()


@pytest.mark.parametrize(("k", "alpha", "power"), [(2, 1.1, 1), (2, 1.1, 2), (50, 1.0, 1)])
def test_sor_keeps_the_points_that_a_kd_tree_says(k, alpha, power):
    cloud = torch.randn(400, 3)
    spacing = (cKDTree(cloud).query(cloud, k + 1)[0][:, 1:] ** power).mean(axis=1)
    expected = cloud[spacing < spacing.mean() + alpha * spacing.std()]
    settings = {"k": k, "alpha": alpha, "squared": power == 2}
    assert torch.equal(pp.load_defense("sor,refill=false", **settings)(cloud[None])[0], expected)
    refilled = pp.load_defense("sor", **settings)(cloud[None])[0]
    assert torch.equal(refilled[-len(expected) :], expected)
    assert torch.equal(refilled.unique(dim=0), expected.unique(dim=0))


@pytest.mark.parametrize("name", [*DEFENSES, "srs+sor,k=1"])
def test_any_gradient_attack_runs_through_it_on_a_model_of_fixed_size(name):
    class Fixed(torch.nn.Linear):
        def forward(self, points):
            return super().forward(points.sort(dim=1).values.flatten(1))

    data = pp.Dataset(pp.load_data("shapes", limit=2, points=128).points)
    report = pp.evaluate(
        pp.adapt(Fixed(384, 5), points=128), data, attacks=["ifgm,steps=2"], defenses=[name]
    )
    adaptive = report.clouds[report.clouds["attacker"] == "adaptive"]
    assert adaptive["linf"].tolist() == pytest.approx([0.04, 0.04], abs=1e-3)


def test_a_chain_runs_its_stages_in_order():
    cloud = torch.randn(1, 200, 3)
    assert pp.load_defense("srs,drop=0.5,refill=false+srs,refill=false")(cloud).shape[1] == 90
    assert torch.equal(pp.load_defense([torch.abs, torch.neg])(cloud), -cloud.abs())


@pytest.mark.parametrize("size", [150, 2100])
def test_the_low_pass_filter_keeps_a_circles_shape_and_drops_its_ripple(size):
    """A ring's graph is circulant, so its eigenvectors are the sines and cosines."""
    angle = torch.arange(size) * 2 * torch.pi / size
    ring = torch.stack([angle.cos(), angle.sin(), 0 * angle], dim=1)
    ripple = torch.stack([0 * angle, 0 * angle, (25 * angle).sin() / size], dim=1)
    smoothed = pp.load_defense("low-pass,frequencies=3,k=7")((ring + ripple)[None])[0]
    torch.testing.assert_close(smoothed, ring, atol=0.2 / size + 3e-4, rtol=0)
    assert smoothed[:, 2].abs().max() < 0.05 / size


def test_pointcvar_drops_the_points_that_the_model_hangs_on():
    def tallest(points):
        top = points[..., 2].topk(4).values.sum(dim=1)
        return torch.stack([top, 0 * top], dim=1)

    cloud = torch.rand(1, 50, 3) / 2
    cloud[0, 10:14, 2] = 1
    kept = pp.load_defense("pointcvar,refill=false", model=tallest)(cloud)[0]
    assert torch.equal(kept, cloud[0, cloud[0, :, 2] < 1])
    with pytest.raises(pp.InputError, match="needs a classifier"):
        pp.load_defense("pointcvar")(cloud)


def test_dup_net_removes_an_outlier_and_stays_near_the_surface():
    dense = pp.load_data("shapes", limit=2, points=8192).points
    cloud = dense[:, :1024].clone()
    cloud[:, 0] = 1.5
    result = pp.load_defense("dup-net,thin=false")(cloud)
    assert result.shape == (2, 2048, 3)
    assert pp.geometry.hausdorff(result, dense).max() < 0.1**2
    covered, before = (
        pp.geometry.chamfer_one_way(dense, points)
        for points in (result, pp.load_defense("sor")(cloud))
    )
    assert (covered < before).all()


def test_srs_drops_its_share():
    cleaned = pp.load_defense("srs", drop=0.2)(torch.randn(1, 500, 3))[0]
    assert len(cleaned.unique(dim=0)) == 400


def test_a_step_without_gradients_passes_them_to_the_nearest_point():
    def every_other(points):
        return np.round(points.numpy()[0, ::2], 2)

    every_other.gradient = "nearest"
    points = torch.randn(1, 10, 3, requires_grad=True)
    pp.load_defense(every_other)(points).sum().backward()
    assert points.grad[0, :, 0].tolist() == [1, 0] * 5


def test_the_attack_does_not_see_the_judges_draws(pointnet, shapes):
    srs = pp.load_defense("srs,drop=0.5")
    defended = pp.adapt(pointnet).behind(srs)
    verdict = defended.verdict_logits(shapes.points, shapes)
    assert torch.equal(verdict, pointnet(srs(shapes.points)))
    attackers = defended.attack_logits(shapes.points, defended.origin(shapes), seed=0)
    assert (verdict != attackers).any(dim=1).all()


def test_only_an_adaptive_attack_gets_past_a_defence_that_undoes_the_other():
    def by_sign(points):
        x = points[..., 0].mean(dim=1)
        return torch.stack([x, -x], dim=1)

    def swap(points):
        return points.flip(2)

    data = pp.Dataset(torch.full((2, 8, 3), 0.05), [0, 0])
    report = pp.evaluate(by_sign, data, attacks=["3d-adv"], budgets=["linf=0.1"], defenses=[swap])
    assert report.summary[["kept", "defense", "attacker", "success"]].to_numpy().tolist() == [
        ["smallest", "none", "oblivious", 1],
        ["smallest", "swap", "oblivious", 0],
        ["strongest", "none", "oblivious", 1],
        ["strongest", "swap", "oblivious", 0],
        ["strongest", "swap", "adaptive", 1],
    ]
    assert report.worst_case[["defense", "robust_accuracy"]].to_numpy().tolist() == [
        ["none", 0],
        ["swap", 0],
    ]


@pytest.mark.parametrize("also", [[], ["3d-adv,keep=strongest"]])
def test_knowing_of_a_defence_that_only_raises_the_bar_gains_nothing(also):
    def by_sign(points):
        x = points[..., 0].mean(dim=1)
        return torch.stack([x, -x], dim=1)

    def nudge(points):
        return points + 0.03

    data = pp.Dataset(torch.full((2, 8, 3), 0.045), [0, 0])
    report = pp.evaluate(
        by_sign, data, attacks=["3d-adv", *also], budgets=["linf=0.1"], defenses=[nudge]
    )
    table = analysis.defences(report).query("defense == 'nudge'").fillna(-1)
    assert table[["attack", "oblivious", "adaptive"]].to_numpy().tolist() == [
        ["3d-adv", 0, -1],
        ["3d-adv,keep=strongest", 1, 1],
    ]
