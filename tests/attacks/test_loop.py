"""The loop, on a linear model whose answers can be worked out."""

import pytest
import torch

import pointprobe as pp
from pointprobe.attacks import FGSM, IFGM, KNN, MIFGM, PGD, Adv3D, AdvPC, AdvPCCode
from pointprobe.randomness import Draws

SIZE = 16


def linear(points):
    """Class 0 while the mean x is below 0.105 and the mean y below 0.305."""
    x, y, _ = points.mean(dim=1).unbind(1)
    return 10 * torch.stack([0 * x, x - 0.105, y - 0.305], dim=1)


def attack_one(attack, budget=None, label=0, **settings):
    cloud = torch.randn(1, SIZE, 3, generator=torch.Generator().manual_seed(0)) / 4
    cloud -= cloud.mean(dim=1, keepdim=True)
    result = attack(linear, cloud, [label], budget=budget, **settings)
    return result, (result.points - cloud)[0]


def test_smallest_is_the_first_step_past_the_boundary():
    result, moves = attack_one(Adv3D(), pp.Linf(0.5))
    assert result.predictions.item() == 1
    torch.testing.assert_close(moves, torch.tensor([0.11, 0, 0]).expand(SIZE, 3), atol=1e-4, rtol=0)


def test_stopping_early_keeps_the_result_of_the_full_schedule():
    early, _ = attack_one(Adv3D(), pp.Linf(0.5))
    full, _ = attack_one(Adv3D(full_schedule=True), pp.Linf(0.5))
    assert torch.equal(early.points, full.points)
    assert early.steps.item() == 2 * 12
    assert full.steps.item() == 2 * 201


def test_the_steps_are_those_of_torchs_adam_with_projection(shapes):
    x, y = shapes.points[4:5], shapes.labels[4:5]
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 40), torch.nn.Tanh())
    model[1].bias.data[y] += 0.5
    start = Draws.by_position(0, torch.tensor([0])).branch(0).normal(256, 3)
    offsets = (1e-5 * start).requires_grad_()
    adam = torch.optim.Adam([offsets], lr=1e-3)
    for _ in range(6):
        logits = model(x + offsets)[0]
        adam.zero_grad()
        (logits[torch.arange(40) != 3].max() - logits[3]).backward()
        adam.step()
        offsets.data.clamp_(-0.004, 0.004)
    attack = Adv3D(steps=6, rounds=1, learning_rate=1e-3, keep="strongest")
    result = attack(model, x, y, budget=pp.Linf(0.004), target=3)
    # Adam magnifies rounding where a gradient is all but zero.
    assert (result.points - x - offsets).abs().quantile(0.99) < 1e-6


def test_strongest_uses_the_whole_budget():
    result, moves = attack_one(Adv3D(keep="strongest"), pp.L2(1.0))
    assert result.success.item()
    assert moves.norm().item() == pytest.approx(1, abs=1e-3)


def test_strongest_stops_once_the_margin_is_met():
    result, moves = attack_one(Adv3D(keep="strongest", kappa=1), pp.Linf(0.9))
    assert moves[:, 0].mean().item() == pytest.approx(0.21, abs=1e-3)
    assert result.steps.item() == 22


def test_a_budget_short_of_the_boundary_fails_and_returns_the_clean_cloud():
    result, moves = attack_one(Adv3D(), pp.Linf(0.1))
    assert not result.success.item()
    assert not moves.any()
    assert result.steps.item() < 200


def test_a_cloud_that_is_wrong_already_is_hardly_moved():
    result, moves = attack_one(Adv3D(), pp.Linf(0.1), label=2)
    assert result.success.item()
    assert moves.abs().max() < 1e-4


def test_a_targeted_attack_passes_the_nearer_class():
    result, moves = attack_one(Adv3D(), pp.Linf(0.5), target=2)
    assert (result.predictions.item(), result.success.item()) == (2, True)
    assert moves[:, 1].mean().item() == pytest.approx(0.31, abs=1e-3)


def test_a_wrong_class_that_is_not_the_target_is_no_success():
    result, _ = attack_one(Adv3D(), pp.Linf(0.2), label=1, target=2)
    assert (result.predictions.item(), result.success.item()) == (0, False)


def test_a_shrinking_budget_closes_in_on_the_boundary():
    coarse = {"learning_rate": 0.4, "steps": 3, "rounds": 9}
    _, once = attack_one(Adv3D(**coarse), pp.Linf(0.4))
    result, shrunk = attack_one(Adv3D(**coarse, shrink_budget=True), pp.Linf(0.4))
    assert once.max().item() == pytest.approx(0.4, abs=1e-3)
    assert result.success.item()
    assert shrunk.max().item() == pytest.approx(0.105, abs=0.002)


@pytest.mark.parametrize(("penalty", "weight"), [("l2", 10), ("chamfer", 100), ("emd", 40)])
def test_bisection_lowers_a_penalty_that_is_too_heavy(penalty, weight):
    soft = Adv3D(penalty=penalty, penalty_weight=weight, kappa=0, steps=80, rounds=6)
    assert not attack_one(soft.changed(bisect_penalty=False))[0].success.item()
    result, moves = attack_one(soft)
    assert result.success.item()
    assert moves[:, 0].mean().item() == pytest.approx(0.105, abs=0.01)


def test_a_failed_round_relaxes_the_knn_attacks_soft_terms():
    heavy = KNN(penalty_weight=100, neighbour_weight=0)
    assert not attack_one(heavy)[0].success.item()
    assert attack_one(heavy.changed(relaxation=0.05))[0].success.item()


def test_advpc_goes_on_until_the_reconstruction_is_fooled_too():
    _, moves = attack_one(AdvPC(autoencoder=lambda points: points / 2), pp.Linf(0.5))
    assert moves[:, 0].mean().item() == pytest.approx(0.215, abs=0.006)


def test_fooling_the_classifier_alone_still_counts():
    result, moves = attack_one(AdvPC(autoencoder=lambda points: points / 2), pp.Linf(0.15))
    assert result.success.item()
    assert moves[:, 0].mean().item() == pytest.approx(0.11, abs=1e-3)


def test_advpc_without_its_term_is_3d_adv():
    assert torch.equal(attack_one(AdvPC(gamma=0), pp.L2(1))[1], attack_one(Adv3D(), pp.L2(1))[1])


def test_budgets_that_never_bind_share_every_pass():
    passes = []

    def counted(points):
        passes.append(len(points) * points.requires_grad)
        return linear(points)

    budgets = [pp.Linf(0.5), pp.Linf(0.9), pp.L2(3), pp.PointL2(1)]
    results = Adv3D().sweep(counted, torch.zeros(1, SIZE, 3), [0], budgets=budgets)
    assert sum(passes) == results[0].steps.item() == 2 * 12


def test_a_round_that_fails_far_short_is_not_repeated():
    far, near = (attack_one(Adv3D(), pp.Linf(epsilon))[0].steps.item() for epsilon in (0.02, 0.1))
    assert far < 60 < 100 < near


def test_a_success_found_in_16_bits_holds_in_float32(pointnet, shapes):
    """With steps this small, many first successes lead by less than the rounding."""
    result = Adv3D(learning_rate=1e-3, rounds=1)(
        pointnet, shapes.points, shapes.labels, budget=pp.L2(9)
    )
    moved = result.distances["l2"] > 0
    assert moved.sum() >= 5
    assert torch.equal(result.success, moved)


@pytest.mark.parametrize("attack", [FGSM(), IFGM(), MIFGM(), PGD()], ids=lambda a: a.name)
def test_steepest_steps_cross_each_kind_of_budget(attack):
    """The gradient is the same at every point: (0.88, 0.12, 0) at the start, up to its length."""
    _, box = attack_one(attack, pp.Linf(0.05))
    torch.testing.assert_close(box[:, :2], torch.full((SIZE, 2), 0.05), atol=1e-4, rtol=0)
    if not attack.random_start:
        for budget, length in ((pp.L2(0.04), 0.01), (pp.PointL2(0.01), 0.01)):
            _, moves = attack_one(attack, budget)
            expected = length * torch.tensor([0.991, 0.134, 0]).expand(SIZE, 3)
            torch.testing.assert_close(moves, expected, atol=2e-4, rtol=0)


def test_the_authors_code_returns_the_clean_cloud_unless_both_views_are_fooled():
    coded = AdvPCCode(autoencoder=lambda points: points / 2, penalty_weight=0.1)
    assert not attack_one(coded, pp.Linf(0.15))[1].any()
    assert attack_one(coded, pp.Linf(0.5))[0].success.item()


def test_a_coordinate_clipped_inside_the_loss_gets_no_gradient():
    seen = []

    def turning(points):  # Pulls right for 10 passes, then left.
        seen.extend([points[..., 0].mean().item()] * points.requires_grad)
        return linear(points if len(seen) <= 10 else -points)

    for projection, end in (("step", -0.03), ("forward", 0.03)):
        seen.clear()
        attack = Adv3D(projection=projection, steps=45, rounds=1)
        attack(turning, torch.zeros(1, SIZE, 3), [0], budget=pp.Linf(0.03))
        assert seen[-1] == pytest.approx(end, abs=1e-4)


def test_latest_keeps_the_last_success():
    _, moves = attack_one(Adv3D(keep="latest", steps=20, rounds=1), pp.Linf(0.5))
    assert moves[:, 0].mean().item() == pytest.approx(0.2, abs=1e-3)


def test_the_knn_term_on_a_line_of_three_points():
    line = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [3, 0, 0]]])
    assert KNN(neighbours=1, neighbour_weight=2).regulariser(line).item() == pytest.approx(4)


@pytest.mark.parametrize(
    "broken",
    [
        lambda points: linear(points.round()),
        lambda points: linear(points.detach()),
        lambda points: linear(points + (0 * points).sqrt()),
    ],
)
def test_useless_gradients_are_not_reported_as_robustness(broken):
    with pytest.raises(pp.InputError, match="gradient is zero or NaN"):
        Adv3D()(broken, torch.zeros(1, SIZE, 3), [0], budget=pp.Linf(1))


def test_probabilities_are_attacked_like_logits():
    cloud = torch.zeros(1, SIZE, 3)
    soft = Adv3D()(lambda points: linear(points).softmax(1), cloud, [0], budget=pp.Linf(1))
    assert soft.points[..., 0].mean().item() == pytest.approx(0.11, abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"gama": 1}, "did you mean 'gamma'"), ({"gamma": 2}, "gamma=2"), ({"keep": "x"}, "keep='x'")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(pp.InputError, match=message):
        AdvPC(**settings)


def test_running_out_of_memory_halves_the_batch_and_changes_no_result():
    def cramped(most):
        def model(points):
            if points.requires_grad and len(points) > most:
                raise torch.OutOfMemoryError
            return linear(points)

        return model

    def attack(model):
        return PGD()(model, clouds, [0] * len(clouds), budget=pp.Linf(0.2)).points

    clouds = torch.randn(9, SIZE, 3) / 10
    assert torch.equal(attack(cramped(2)), attack(linear))
    with pytest.raises(torch.OutOfMemoryError):
        attack(cramped(0))
