"""A setting acts or is refused."""

import pytest
import torch

import pointprobe as pp
from pointprobe.attacks import IFGM, PGD, Adv3D, AdvPC, AdvPCPlus, Attack, Criterion

CLOUDS = torch.randn(6, 24, 3, generator=torch.Generator().manual_seed(0)) / 4
WEIGHTS = torch.randn(3, 16, generator=torch.Generator().manual_seed(1))


def wavy(points):
    return 4 * (4 * points @ WEIGHTS).sin().mean(dim=1).view(len(points), 4, 4).sum(dim=2)


LABELS = wavy(CLOUDS).argmax(dim=1)
OTHER_VALUES = {
    "steps": [7],
    "rounds": [1, 4],
    "random_start": [True, False],
    "loss": ["lead", "margin"],
    "kappa": [0.01],
    "update": ["normalised"],
    "learning_rate": [0.03],
    "momentum": [0.6],
    "decay": [True, False],
    "keep": ["strongest", "smallest"],
    "needs_every_view": [True, False],
    "projection": ["forward", "step"],
    "penalty": ["chamfer-one-way"],
    "penalty_weight": [0.123],
    "smallest_by": ["budget", "penalty"],
    "bisect_penalty": [False, True],
    "shrink_budget": [True],
    "relaxation": [0.01],
    "full_schedule": [True],
}
PRESETS = [
    PGD(steps=12),
    IFGM(keep="strongest"),
    Adv3D(steps=12),
    Adv3D(steps=12, penalty="l2", penalty_weight=3, keep="strongest"),
    Adv3D(steps=40, penalty="chamfer", penalty_weight=3, kappa=0),
    AdvPC(steps=12, autoencoder=lambda points: points / 2),
    AdvPCPlus(steps=6, gamma=0, finishing_steps=0),
]


def outcome(attack):
    budgets = [pp.Linf(0.02), pp.Linf(0.06), pp.L2(0.15), pp.L2(0.5)]
    results = attack.sweep(wavy, CLOUDS, LABELS, budgets=budgets)
    return [(result.points.tolist(), result.steps.tolist()) for result in results]


# These act only in a search that gets far enough, which no check beforehand can know.
CONDITIONAL = {"rounds", "loss", "kappa", "projection", "full_schedule", "relaxation"}


def test_each_setting_changes_the_result_or_is_refused():
    acted = set()
    for preset in PRESETS:
        usual = outcome(preset)
        for name, values in OTHER_VALUES.items():
            value = next(value for value in values if value != getattr(preset, name))
            try:
                changed = preset.changed(**{name: value})
            except pp.InputError as error:
                assert "has no effect" in str(error)
                continue
            if outcome(changed) != usual:
                acted.add(name)
            else:
                assert name in CONDITIONAL or changed.label == preset.label, (preset.label, name)
    assert acted == set(OTHER_VALUES)


@pytest.mark.parametrize(
    "text",
    [
        "advpc-plus,kappa=1",
        "advpc-plus,loss=lead",
        "advpc-plus,rounds=3",
        "advpc-plus,guide=none,guide_weight=2",
        "3d-adv,momentum=0.9",
        "advpc,gamma=0,autoencoder=x",
        "add-points,penalty=l2",
    ],
)
def test_the_command_names_a_setting_without_effect(text, command):
    status, _, errors = command("evaluate", "--attack", text)
    assert status == 1 and "has no effect" in errors


def test_restarts_of_pgd_keep_the_best_round():
    once, often = (
        PGD(steps=3, rounds=n)(wavy, CLOUDS, LABELS, budget=pp.Linf(0.03)) for n in (1, 10)
    )
    losses = [wavy(result.points).log_softmax(1)[range(6), LABELS] for result in (once, often)]
    assert (losses[1] <= losses[0]).all() and (losses[1] < losses[0]).any()


def test_a_users_own_steps_are_counted():
    class Ten(Attack):
        def propose(self, task, budget):
            for _ in range(10):
                task.logits(task.points.requires_grad_()).sum().backward()
            return task.points

    report = pp.evaluate(wavy, pp.Dataset(CLOUDS, LABELS), attacks=[Ten()])
    assert report.summary["mean_steps"].item() == 10


def test_two_functions_of_the_clean_cloud_give_two_values():
    seen, calls = [], []

    def scaled(factor):
        return lambda cloud: calls.append(factor) or factor * cloud

    class Both(IFGM):
        def steer(self, gradient, points, context):
            values = [context.per_cloud(f) for f in (lambda c: c + 1, lambda c: c - 1)]
            values += [context.per_cloud(scaled(factor)) for factor in (2, 3)]
            seen.append(torch.stack(values))
            return gradient

    Both()(wavy, CLOUDS, LABELS, budget=pp.L2(1))
    assert torch.equal(seen[-1], torch.stack([CLOUDS + 1, CLOUDS - 1, 2 * CLOUDS, 3 * CLOUDS]))
    assert len(calls) == 2 * len(CLOUDS)


def test_two_attacks_that_differ_only_in_a_function_get_two_rows():
    attacks = [AdvPC(steps=3, autoencoder=f) for f in (lambda x: x / 2, lambda x: -x)]
    report = pp.evaluate(wavy, pp.Dataset(CLOUDS, LABELS), attacks=attacks, defenses=["srs"])
    assert len(report.sets) == 6 and report.summary["attack"].nunique() == 4


@pytest.mark.parametrize("name", ["pgd", "3d-adv", "advpc-plus", "apgd", "standard"])
def test_a_users_criterion_is_attacked_and_judged(name):
    class Last(Criterion):
        """Met once the label is the least likely class."""

        def margin(self, logits):
            others = logits.scatter(1, self.labels[:, None], torch.inf).amin(dim=1)
            return logits.gather(1, self.labels[:, None])[:, 0] - others

    result = pp.attacks.ATTACKS[name]()(wavy, CLOUDS, Last(LABELS), budget=pp.Linf(0.3))
    assert torch.equal(result.success, wavy(result.points).argmin(dim=1) == LABELS)
    assert result.success.sum() >= 4


def test_apgd_halves_its_step_until_it_settles_in_a_narrow_well():
    well = torch.tensor([0.013, -0.031, 0.007])

    def model(points):
        depth = (points - well).abs().sum(dim=2).mean(dim=1)
        return torch.stack([1 + depth, 0 * depth], dim=1)

    found = pp.attacks.APGD()(model, torch.zeros(1, 5, 3), [0], budget=pp.Linf(0.1)).points
    assert (found - well).abs().max() < 0.003
    coarse = PGD(steps=100, learning_rate=200)(
        model, torch.zeros(1, 5, 3), [0], budget=pp.Linf(0.1)
    )
    assert (coarse.points - well).abs().max() > 0.05
