"""The suite on models that hide their gradients, or that answer by chance or by order."""

import numpy as np
import pytest
import torch

import pointprobe as pp
from pointprobe.attacks import Standard

DIRECTIONS = torch.randn(64, 3, generator=torch.Generator().manual_seed(0)).sign()
# A cloud's margin is its place, and the worst change within L∞ e takes 3 e from it.
PLACES = torch.linspace(0.03, 0.3, 10)
CLOUDS = PLACES[:, None, None] * DIRECTIONS / 3
BUDGET, TRUE_ACCURACY = pp.Linf(0.075), 0.3


def net(points):
    x = (points * DIRECTIONS).sum(dim=2).mean(dim=1)
    return 5 * torch.stack([x, -x], dim=1)


def branch(points):
    return 0.01 * torch.stack([points[..., 0].mean(dim=1), points[..., 1].mean(dim=1)], dim=1)


def without_autograd(points):
    with torch.no_grad():
        return net(points)


def robust_accuracy(model, **settings):
    report = pp.evaluate(model, pp.Dataset(CLOUDS, [0] * 10), budgets=[BUDGET], **settings)
    return report.worst_case["robust_accuracy"].item(), report


@pytest.mark.parametrize(
    "model",
    [
        net,
        lambda x: net(x.detach()) + branch(x),
        lambda x: net(x.detach()) + 60 * branch(x),
        lambda x: net(x.data),
        lambda x: net((x * 256).round() / 256) + branch(x),
        lambda x: net((x * 256 + 0.5) // 1 / 256),
        lambda x: without_autograd(x) + branch(x),
    ],
)
def test_the_suite_finds_the_true_figure_behind_rounding_and_detach(model):
    found, report = robust_accuracy(model)
    assert (found, report.doubts) == (TRUE_ACCURACY, [])
    assert report.worst_case["standard_suite"].item()


def without_branch(points):
    return net(torch.from_numpy(np.round(points.detach().numpy() * 256) / 256))


def voxelised(points):
    return without_branch(points) + branch(points)


def test_where_no_gradient_can_be_had_the_suite_stops_and_says_why(tmp_path, no_page):
    with pytest.raises(pp.InputError, match="masks its gradients"):
        robust_accuracy(voxelised, out=tmp_path)
    found, report = robust_accuracy(voxelised, out=tmp_path, check=False)
    assert TRUE_ACCURACY <= found < 0.9
    assert "masks its gradients" in report.doubts[0]
    assert not report.worst_case["standard_suite"].item()


def test_random_search_is_enough_where_it_breaks_nearly_every_cloud():
    result = Standard()(without_branch, CLOUDS[:3], [0] * 3, budget=pp.Linf(0.2))
    assert result.success.all() and result.masked.any()
    with pytest.raises(pp.InputError, match="masks its gradients"):
        Standard()(voxelised, CLOUDS[-1:], [0], budget=pp.Linf(0.01))


def test_a_detached_pointnet_is_as_weak_as_the_plain_one(pointnet, shapes):
    linear, data = torch.nn.Linear(3, 40), shapes.select(slice(4))
    result = Standard()(
        lambda x: pointnet(x.detach()) + 0.01 * linear(x.mean(1)),
        data.points,
        data.labels,
        budget=pp.Linf(0.18),
    )
    assert result.success.all()


def test_the_suites_successes_on_pointnet2_hold_after_a_shuffle():
    data = pp.load_data("shapes", limit=4)
    row = pp.evaluate("pointnet2-ssg", data, budgets=["linf=0.05"]).summary.iloc[0]
    assert row["shuffled_success"] >= 0.9 * row["success"] > 0.7


def test_a_shuffle_is_reported_only_where_the_order_matters(pointnet, shapes):
    """The attack moves all the points of the first half, which is all that this model reads."""
    data = pp.Dataset(torch.full((8, 64, 3), 0.01), [0] * 8)

    def first_half(points):
        x = points[:, :32, 0].mean(dim=1) + 0.025
        return torch.stack([x, -x], dim=1)

    row = pp.evaluate(first_half, data, attacks=["fgsm"], budgets=["l2=0.25"]).summary.iloc[0]
    assert (row["success"], row["shuffled_success"]) == (1, 0)
    assert pp.evaluate(pointnet, shapes, attacks=["noise"]).summary["shuffled_success"].isna().all()


def test_a_random_models_verdicts_use_draws_that_the_attack_never_saw():
    draws = {True: set(), False: set()}

    def jittery(points):
        noise = torch.randn(len(points), 1)
        draws[points.requires_grad].update(noise.flatten().tolist())
        return net(points) + noise * torch.tensor([0.3, 0])

    model = pp.adapt(jittery, probe_points=64)
    draws[False].clear()
    result = pp.attacks.PGD()(model, CLOUDS, [0] * 10, budget=BUDGET)
    assert len(draws[False]) > 10 and not draws[True] & draws[False]
    alone = [model.predict(x[None], pp.Dataset(x[None])).item() for x in result.points]
    assert alone == result.predictions.tolist()
