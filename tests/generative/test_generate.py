import json
import sys
from types import SimpleNamespace

import cloudpickle
import pandas as pd
import pytest
import torch
from torch import nn

import pointprobe as pp
from pointprobe.architectures.critics import PooledCritic
from pointprobe.studies.generative.plan import PAPER_PLANS
from pointprobe.studies.generative.results import Made
from pointprobe.training import adversarial_gan

pytestmark = pytest.mark.usefixtures("blank_figures")

BRIEF = {"epochs": 1, "batch_size": 2, "critic_steps": 1}


@pytest.fixture
def short_epochs(monkeypatch):
    monkeypatch.setattr(adversarial_gan, "EPOCH_STEPS", 2)


class Blob(nn.Module):
    noise_size = 4

    def __init__(self):
        super().__init__()
        self.shapes, self.vary = nn.Embedding(2, 32 * 3), nn.Linear(4, 32 * 3)
        self.shapes.weight.data *= 0.2

    def forward(self, noise, labels):
        return (self.shapes(labels) + 0.02 * self.vary(noise)).view(-1, 32, 3)


class Height(nn.Linear):
    """Says "tall" for a cloud that reaches above 0.5."""

    def __init__(self):
        super().__init__(1, 2)
        self.weight.data, self.bias.data = torch.tensor([[0.0], [20]]), torch.tensor([10.0, 0])

    def forward(self, points):
        return super().forward(points[..., 2].amax(dim=1, keepdim=True))


@pytest.fixture(scope="module")
def boxes():
    labels, random = torch.arange(64) % 2, torch.Generator().manual_seed(0)
    sides = torch.tensor([[0.7, 0.7, 0.4], [0.1, 0.1, 0.9]])[labels, None]
    points = sides * (2 * torch.rand(64, 32, 3, generator=random) - 1)
    return pp.Dataset(points, labels, class_names=("flat", "tall"))


@pytest.fixture(scope="module")
def own_gan(boxes, tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("gan") / "own.safetensors"
    gan = pp.train(pp.GAN(2, Blob()), boxes, path, epochs=20, settings={"batch_size": 8})
    assert len(list(path.with_suffix(".samples").glob("*.png"))) == 10
    return gan


@pytest.mark.parametrize("target", [None, "tall"])
def test_both_stages_take_any_generator_and_victim(target, own_gan, boxes, tmp_path):
    model, before = Height(), own_gan.sample(torch.tensor([0]))
    settings = {"epochs": 1, "batch_size": 4, "learning_rate": 0.01, "adversarial_weight": 1}
    options = {"generator": own_gan, "target": target, "settings": settings, "samples": 30}
    report = pp.generate(model, boxes, "flat", tmp_path, **options)
    *_, control, attack = report.summary.to_dict("records")
    assert control["method"] == "stage 1"
    assert control["fooled"] < 0.2 and control["auxiliary_agrees"] == 1
    assert attack["fooled"] > 0.9 and control["realistic"] > 0.9
    saved = pp.load_data(next(tmp_path.glob("clouds/03_*")), normalise=False)
    assert (model(saved.points).argmax(dim=1) == 1).sum() == attack["fooled_count"]
    assert model.weight.requires_grad and model.weight.grad is None
    assert torch.equal(own_gan.sample(torch.tensor([0])), before)


def test_a_defence_stops_only_the_generator_that_did_not_know_of_it(own_gan, boxes, tmp_path):
    def lower(points):
        return points - torch.tensor([0, 0, 0.25])

    settings = {"epochs": 1, "batch_size": 4, "learning_rate": 0.03}
    options = {"generator": own_gan, "defenses": [lower], "settings": settings, "samples": 20}
    report = pp.generate(Height(), boxes, "flat", tmp_path, **options)
    *_, oblivious, adaptive = report.summary.query("defense == 'lower'").itertuples()
    assert adaptive.method.endswith("through lower")
    assert oblivious.fooled < 0.1 and adaptive.fooled > 0.9
    assert "Height behind lower" in " ".join(repr(report).split())


def test_a_sample_that_has_lost_its_class_is_no_success(own_gan, boxes, tmp_path, monkeypatch):
    class Swapped(Blob):
        def forward(self, noise, labels):
            return own_gan.generator(own_gan.noise(1 - labels), 1 - labels)

    def cheat(goal, real, recipe, path, *_):
        path.parent.mkdir(exist_ok=True)
        path.touch()
        return pp.GAN(2, Swapped())

    monkeypatch.setattr("pointprobe.studies.generative.sources.second_stage", cheat)
    report = pp.generate(Height(), boxes, "flat", tmp_path, generator=own_gan, samples=10)
    assert report.summary.iloc[-1][["fooled", "realistic", "success"]].tolist() == [1, 0, 0]


def test_noisy_chairs_fool_the_victim_and_are_no_success(tmp_path, monkeypatch):
    monkeypatch.setattr("pointprobe.reporting.generation.GenerationReport.draw", lambda *_: None)

    def noisy(goal, real, recipe, path, *_):
        path.parent.mkdir(exist_ok=True)
        path.touch()
        clouds = goal.first_stage.sample(real.labels[:8])
        return SimpleNamespace(sample=lambda *_: clouds + 0.15 * torch.randn_like(clouds))

    monkeypatch.setattr("pointprobe.studies.generative.sources.second_stage", noisy)
    data = pp.load_data("shapes", limit=8, classes=["chair"])
    report = pp.generate("dgcnn", data, "chair", tmp_path, samples=8, transfer=["robust"])
    row = report.summary.query("victim == evaluated_on").iloc[0]
    assert row["fooled"] > 0.5 and row["noise_fooled"] > 0.5
    assert row["success"] == row["noise_success"] == 0
    assert "robust takes part in stage 2" in " ".join(report.manifest.notes)


def test_a_gan_alone_learns_the_shapes_and_then_the_papers_attack(boxes, tmp_path, monkeypatch):
    monkeypatch.setattr("pointprobe.reporting.generation.GenerationReport.draw", lambda *_: None)
    torch.manual_seed(0)
    gan = pp.GAN(2, Blob(), PooledCritic((16, 32), (16,), cells=4), variational=False)
    settings = {"learning_rate": 0.03, "critic_rate": 0.01, "passes": 40, "critic_steps": 1}
    gan = pp.train(gan, boxes, tmp_path / "a.safetensors", epochs=1, settings=settings)
    flat, tall = gan.sample(torch.tensor([0, 1])).std(dim=1)
    assert flat[0] > 2 * tall[0] and tall[2] > 1.5 * flat[2]

    settings = {"epochs": 1, "learning_rate": 0.03, "adversarial_weight": 1, "critic_steps": 1}
    options = {"generator": gan, "settings": settings, "samples": 20}
    report = pp.generate(Height(), boxes, "flat", tmp_path / "b", **options)
    *_, control, attack = report.summary.to_dict("records")
    assert attack["method"].startswith("advgcgan,")
    assert "drift_weight" not in report.settings["settings"][attack["method"]]
    assert attack["fooled"] > control["fooled"] + 0.5


def test_divergence_stops_training_and_keeps_the_last_good_weights(boxes, tmp_path):
    class Unstable(Blob):
        """It overshoots at first, as the paper's generator does, which must not stop it."""

        calls = 0

        def forward(self, noise, labels):
            self.calls += torch.is_grad_enabled()
            return super().forward(noise, labels) * (1e4 if self.calls > 4 else 25)

    with pytest.raises(pp.InputError, match=r"epoch 3: the samples have blown up.*a.epoch-2.safe"):
        settings = {"warm_up": 0}
        pp.train(
            pp.GAN(2, Unstable()), boxes, tmp_path / "a.safetensors", settings=settings, epochs=5
        )
    assert (tmp_path / "a.epoch-2.safetensors").exists() and (tmp_path / "a.checkpoint").exists()
    assert not (tmp_path / "a.safetensors").exists()


def test_the_command_writes_resumes_and_refuses_another_run(command, short_epochs, tmp_path):
    data, out = tmp_path / "chairs.npz", tmp_path / "run"
    pp.save_set(pp.load_data("shapes", limit=6, classes=["chair"]), data)
    given = ["generate", "--class", "Chair", "--data", data, "--samples", 2, "--out", out]
    given += ["--transfer", "pointnet2-ssg"]
    given += [part for name, value in BRIEF.items() for part in ("--set", f"{name}={value}")]
    status, printed, _ = command(*given, "--defense", "sor")
    assert status == 0 and "witness pointnet2-ssg" in printed and "no test split" in printed
    assert "data:image/png" in (out / "report.html").read_text("utf-8")
    summary, stamps = pd.read_csv(out / "summary.csv"), [p.stat() for p in out.glob("clouds/*")]
    assert set(summary["defense"]) == {"none", "sor"}

    (out / "per_cloud.csv").unlink()
    assert "has not finished" in command("report", out)[2]
    assert command(*given, "--defense", "sor")[0] == command("report", out)[0] == 0
    assert [p.stat().st_mtime for p in out.glob("clouds/*")] == [s.st_mtime for s in stamps]
    pd.testing.assert_frame_equal(pp.load_run(out).summary, summary, check_dtype=False)
    assert "it also has sor" in command(*given)[2]
    assert "different study" in command("evaluate", "--limit", 1, "--out", out)[2]

    manifest = json.loads((out / "run.json").read_text("utf-8"))
    (out / "run.json").write_text(json.dumps(manifest | {"format_version": 6}))
    assert "newer pointprobe" in command("report", out)[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--class chair", "give --data"),
        ("--class lamp --data shapes", "unknown class of the generator 'lamp'"),
        ("--class chair --data shapes --target chair", "the target is the class itself"),
        ("--class chair --data shapes --target charr", "did you mean 'chair'"),
        ("--class chair --data shapes --generator dgcnn", "must be a first stage"),
        ("--class chair --data shapes --set kapa=1", "did you mean 'kappa'"),
        ("--class chair --data shapes --set outlier_weight=-1", "greater than or equal to 0"),
        ("--class chair --data shapes --set learning_rate=inf", "finite"),
        ("--class chair --data shapes --set warm_up=1", "unknown AnchoredStage setting"),
        ("--class chair --data shapes --samples 0", "samples"),
    ],
)
def test_bad_input_leaves_nothing(options, message, command, tmp_path):
    status, _, error = command("generate", *options.split(), "--out", tmp_path / "run")
    assert status and message in error and len(error.splitlines()) == 1
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("victim", ["pointnet", "pointnet2-msg"])
def test_the_default_witness_is_msg_unless_that_is_the_victim(victim, monkeypatch, tmp_path):
    monkeypatch.setattr("pointprobe.generating._run", lambda generating, *_: generating.plan)
    chairs = pp.load_data("shapes", limit=2, points=64, classes=["chair"])
    (witness,) = pp.generate(victim, chairs, "chair", tmp_path).transfer
    assert (witness == "pointnet2-msg") == (victim == "pointnet")


def test_the_papers_experiment_runs(command, short_epochs, monkeypatch, tmp_path):
    baselines = {"ifgm": ("l2=1.8", 5), "cw,steps=3,rounds=1": (None, 1)}
    brief = PAPER_PLANS["advgcgan"].changed(variants=[BRIEF], baselines=baselines)
    monkeypatch.setitem(PAPER_PLANS, "advgcgan", brief)
    options = ["--data", "shapes", "--limit", 2, "--training-limit", 6, "--model", "pointnet"]
    assert command("reproduce", "advgcgan", *options, "--out", tmp_path)[0] == 0
    report = pp.load_run(tmp_path)
    assert len(report.sets) == 2 + 1 + 2
    assert report.sets[Made("ifgm", "chair", "pointnet")].clean.shape == (2, 1024, 3)
    assert {path.stem for path in tmp_path.glob("tables/*.tex")} >= {"defenses", "transfer"}
    variants = PAPER_PLANS["advgcgan-weights"].variants
    assert len({repr(adversarial_gan.PaperStage(**own)) for own in variants}) == len(variants)


@pytest.mark.parametrize("model", ["pointnet", "pointnet2-ssg", "dgcnn"])
@pytest.mark.parametrize(("name", "each"), [("advgcgan", 5), ("advgcgan-plus", 4)])
def test_classifiers_recognise_the_bundled_first_stage(model, name, each):
    gan, classifier = pp.load_model(name), pp.load_model(model)
    labels = torch.arange(gan.classes).repeat(each)
    found = classifier(gan.sample(labels)).argmax(dim=1).tolist()
    names = [classifier.card.class_names[number] for number in found]
    assert sum(map(str.__eq__, names, gan.card.class_names * each)) >= 0.8 * len(labels)


def test_generation_has_dry_runs_reuse_clusters_and_a_control(
    own_gan, boxes, address, tmp_path, monkeypatch
):
    monkeypatch.setattr("pointprobe.reporting.generation.GenerationReport.draw", lambda *_: None)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # As for a script's own classes.

    def generate(name, model=None, **options):
        settings = {"epochs": 1, "batch_size": 4, "learning_rate": 0.01}
        model, steps = model or Height(), []
        options |= {"generator": own_gan, "settings": settings, "samples": 20}
        report = pp.generate(
            model, boxes, "flat", tmp_path / name, progress=lambda *_: steps.append(1), **options
        )
        return report, len(steps)

    assert "3 sets of 20 clouds; " in generate("first", dry_run=True)[0]
    assert not (tmp_path / "first").exists()
    first, trained = generate("first")
    reusing, trained_again = generate("reusing", reuse=[first.folder])
    remote, trained_here = generate("remote", scheduler=address)
    assert (trained > 0, trained_again, trained_here) == (True, 0, 0)
    for other in (reusing, remote):
        pd.testing.assert_frame_equal(other.summary, first.summary, atol=1e-3)
        assert len(list(other.folder.glob("weights/*.safetensors"))) == 1
    attack = first.summary.iloc[-1]
    rows = first.clouds.query("victim == 'Height'")
    assert attack["success_count"] == (rows["fooled"] & rows["realistic"]).sum()
    assert attack["mean_l2"] > 0 and 0 <= attack["noise_fooled"] < attack["fooled"]

    taller = Height()
    taller.bias.data[0] = 12
    with pytest.raises(pp.InputError, match=r"Height has changed \(weights\)"):
        generate("first", taller)
