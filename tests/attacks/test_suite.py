"""The standard suite's passes, its version, and its independence of the other attacks."""

import hashlib
import shutil
from pathlib import Path
from typing import get_args

import pytest
import torch
import torch.nn.functional as F

import pointprobe as pp
from pointprobe.attacks import ATTACKS, Attack, GradientAttack, IterativeAttack, Standard, Task
from pointprobe.attacks.suite import stages, standard
from pointprobe.attacks.suite.stages import Stage

FIRST_VERSION = Path(__file__).parent.parent / "released" / "suite_1"


def height(points):
    """A cloud's margin is its mean z, so L∞ e takes just e from it."""
    z = points[..., 2].mean(dim=1)
    return torch.stack([z, 0 * z], dim=1)


def at_heights(*heights):
    return torch.tensor(heights)[:, None, None].expand(-1, 8, 3)


def test_a_later_stage_of_the_suite_gets_only_the_clouds_that_stand(monkeypatch):
    seen = []

    class Lift(Attack):
        by: float

        def propose(self, task, budget):
            seen.append(task.positions.tolist())
            return task.points + self.by

    def model(points):
        return torch.stack([-points.mean(dim=(1, 2)), points.mean(dim=(1, 2))], dim=1)

    lifts = [Stage(Lift(by=by)) for by in (0.15, 0.25, 0.05)]
    monkeypatch.setattr(stages, "stages", lambda *_: lifts)
    monkeypatch.setattr(standard, "_test_gradients", lambda cascade, _: cascade.stands & False)
    points = -torch.tensor([0.2, 0.1, 0.9])[:, None, None].expand(3, 8, 3)
    result = Standard()(model, points, [0, 0, 0], budget=pp.Linf(0.3))
    assert seen == [[0, 1, 2], [0, 2], [2]]
    assert result.success.tolist() == [True, True, False]
    assert result.distances["linf"].tolist() == pytest.approx([0.25, 0.15, 0.25])


def test_the_nearer_a_cloud_is_to_falling_the_more_steps_it_gets():
    clouds = at_heights(0.05, 0.101, 0.115, 0.14, 0.18, 0.9)
    result = Standard()(height, clouds, [0] * 6, budget=pp.Linf(0.1))
    assert result.success.tolist() == [True] + [False] * 5
    assert result.steps[0] < result.steps[-1] < 200
    assert (result.steps[1:].diff() < 0).all()
    # Even the cloud that gets the fewest ends at the worst that the budget allows.
    assert torch.allclose(result.points[1:, :, 2], clouds[1:, :, 2] - 0.1, atol=1e-5)


def test_a_stage_goes_on_from_the_best_cloud_or_from_the_one_before(monkeypatch):
    class Lower(Attack):
        by: float

        def propose(self, task, budget):
            starts.append(0 if task.start is None else task.start.mean().item())
            return task.points + starts[-1] - self.by

    starts = []
    plan = (0.3, "afresh"), (0.1, "afresh"), (0.1, "previous"), (0.1, "best")
    listed = [Stage(Lower(by=by), start=start) for by, start in plan]
    monkeypatch.setattr(stages, "stages", lambda *_: listed)
    monkeypatch.setattr(standard, "_test_gradients", lambda cascade, _: cascade.stands & False)
    Standard()(height, at_heights(0.9), [0], budget=pp.Linf(0.5))
    assert starts == pytest.approx([0, 0, -0.1, -0.3], abs=1e-6)


def another(field):
    if isinstance(field.default, bool):
        return not field.default
    if isinstance(field.default, int | float):
        return field.default + 1
    choices = [own for own in get_args(field.annotation) if isinstance(own, str)]
    return next((own for own in choices if own != field.default), field.default)


@pytest.fixture
def change_every_default():
    kinds = {*ATTACKS.values(), GradientAttack, IterativeAttack} - {Standard}

    def rebuild():
        for kind in kinds:
            kind.model_rebuild(force=True)

    def change():
        fields = {id(own): own for kind in kinds for own in kind.model_fields.values()}
        for field in fields.values():
            patch.setattr(field, "default", another(field))
        rebuild()

    with pytest.MonkeyPatch.context() as patch:
        yield change
    rebuild()


def wave(*shape):
    return (1.7 * torch.arange(1.0, 1 + torch.Size(shape).numel()) ** 1.5).sin().view(shape)


def behind(lead, points):
    """Class 0 has this ``lead`` over the best of four others."""
    others = 0.1 * points.mean(dim=1) @ wave(3, 4) + wave(4)
    return torch.cat([(others.amax(dim=1) + lead)[:, None], others], dim=1)


def never_quite_fooled(points):
    """Its lead shrinks to nearly nothing, so that every stage runs."""
    mean = (points * (2 + wave(*points.shape[1:]))).mean(dim=(1, 2))
    return behind(10 / (1 + F.softplus(-300 * mean)), points)


def fooled_in_one_order(points):
    return behind(0.06 + (points[:, :12] * wave(12, 3).sign()).mean(dim=(1, 2)) - IN_PLACE, points)


def without_gradient(points):
    return torch.from_numpy(never_quite_fooled(points).detach().numpy())


CLOUD = 0.01 * wave(1, 12, 3).flip(1)
IN_PLACE = (CLOUD * wave(12, 3).sign()).mean()
# What each version does. Never edit an entry of a released version: add the next.
SETTINGS = {2: "eef541437df7"}
CLOUDS_SEEN = {
    2: {
        "linf": (840, 0.10194),
        "l2": (840, 0.77855),
        "points": (522, 1.03821),
        "order": (248, 0.46412),
        "masked": (1054, 0.1699),
    }
}


@pytest.mark.parametrize(
    ("case", "model", "budget"),
    [
        ("linf", never_quite_fooled, pp.Linf(0.1)),
        ("l2", never_quite_fooled, pp.L2(0.6)),
        ("points", never_quite_fooled, pp.Points(3)),
        ("order", fooled_in_one_order, pp.Linf(0.07)),
        ("masked", without_gradient, pp.Linf(0.1)),
    ],
)
def test_a_version_shows_a_model_the_same_clouds_whatever_other_defaults_and_weights_are(
    case, model, budget, change_every_default, monkeypatch
):
    seen, logits = [], Task.logits

    def watched(task, points, *arguments, **keywords):
        seen.extend((points.detach() * wave(*points.shape[1:])).sum(dim=(1, 2)).tolist())
        return logits(task, points, *arguments, **keywords)

    change_every_default()
    assert pp.attacks.Saliency().stride == 6
    monkeypatch.setattr(Task, "logits", watched)
    monkeypatch.setattr("pointprobe.models.weights.load_file", None)
    goal = pp.attacks.Untargeted(torch.tensor([0]))
    Standard().run(pp.adapt(model, probe_points=12), pp.Dataset(CLOUD), goal, [budget], 0)
    found = len(seen), torch.tensor(seen).abs().mean().item()
    assert found == pytest.approx(CLOUDS_SEEN[Standard().version][case], rel=2e-4)


def test_a_version_keeps_its_stages():
    listed = [
        (stage.attack.label, *stage[1:])
        for budget in (pp.Linf(0.1), pp.Points(100))
        for stage in (
            *stages.stages(budget, stages.SMALL_LEAD),
            *stages.averaging_stages(budget),
            *stages.density_stages(budget),
        )
    ]
    digest = hashlib.sha256(repr([listed, stages.LARGE_LEAD]).encode()).hexdigest()
    assert digest[:12] == SETTINGS[Standard().version]


def test_a_run_its_sets_and_its_page_give_the_version(command, tmp_path):
    data = pp.Dataset(at_heights(0.05, 0.06), [0, 0])
    pp.evaluate(height, data, budgets=["linf=0.1"], out=tmp_path, check=False)
    run = pp.load_run(tmp_path)
    assert run.settings["settings"] == {"standard": {"version": 2}}
    assert [own.provenance["settings"] for own in run.sets.values()] == [{"version": 2}]
    assert "The standard suite is version 2." in (tmp_path / "report.html").read_text("utf-8")
    assert "The standard suite, version 2" in command("list", "standard")[1]
    with pytest.raises(pp.InputError, match="version=1"):
        Standard(version=1)


def test_a_run_of_the_first_version_opens_as_that_and_is_never_served_as_the_second(
    tmp_path, no_page
):
    folder = shutil.copytree(FIRST_VERSION, tmp_path / "old")
    old = pp.load_run(folder)
    assert old.settings["settings"] == {"standard": {"version": 1}}
    (stored,) = old.sets.values()
    data = pp.load_data("shapes", limit=2, points=64)
    assert torch.equal(data.points, stored.clean)

    with pytest.raises(pp.InputError, match="different study"):
        pp.evaluate("pointnet", data, budgets=["linf=0.1"], check=False, out=folder)
