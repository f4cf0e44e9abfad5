from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import pointprobe as pp
from pointprobe.architectures import ARCHITECTURES
from pointprobe.data.splits import validation_mask
from pointprobe.training.optimiser import orthogonalised
from pointprobe.training.recipe import Step
from pointprobe.training.recipes import RECIPES


@pytest.fixture(scope="module")
def data():
    return pp.load_data("shapes", "train", 64, points=64, classes=["airplane", "bottle"])


def test_every_architecture_has_a_recipe():
    assert RECIPES.keys() == ARCHITECTURES.keys()


@pytest.mark.parametrize("architecture", ["r-gan", "l-gan"])
def test_a_priors_critic_learns_to_prefer_real_clouds(architecture, data, tmp_path):
    settings = {"batch_size": 8, "learning_rate": 1e-3, "critic_steps": 100}
    gan = pp.train(architecture, data, tmp_path / "a.safetensors", epochs=5, settings=settings)
    real = gan.sample_of(data.points)
    assert gan.critic(real).mean() > gan.critic(gan.draw(real)).mean() + 0.1
    if architecture == "l-gan":
        torch.testing.assert_close(real, pp.load_model("autoencoder").encode(data.points))


@pytest.mark.parametrize(
    ("architecture", "settings", "message"),
    [
        ("lg-gan", {}, "needs a --victim"),
        ("pointnet", {"victim": "dgcnn"}, "takes no --victim"),
        ("learned-ae", {"victim": "autoencoder"}, "not a classifier"),
        ("advgcgan", {"adversarial": "online"}, "only a classifier"),
        ("pointnet", {"settings": {"batch_size": 0}}, "batch_size=0"),
    ],
)
def test_a_recipe_refuses_what_it_cannot_use(architecture, settings, message, data, tmp_path):
    with pytest.raises(pp.InputError, match=message):
        pp.train(architecture, data, tmp_path / "a.safetensors", **settings)


# The adversarial recipes have no loss that falls: they are tested above, and through their attacks.
@pytest.mark.parametrize(
    "architecture",
    [n for n in RECIPES if "gan" not in n and n not in ("learned-ae", "pointnet2-seg")],
)
def test_training_lowers_the_loss_and_writes_a_card(architecture, data, tmp_path):
    lines, path = [], tmp_path / "net.safetensors"
    # These two start near a good answer, so their loss falls slowly.
    epochs = 30 if architecture in ("autoencoder-defense", "pu-net") else 5
    network = pp.train(
        architecture,
        data,
        path,
        validation=data.select(slice(8)),
        epochs=epochs,
        progress=lambda *step: lines.append(step[2]),
    )
    losses = [float(line.split("loss ")[1].split(",")[0]) for line in lines if line]
    if architecture == "pu-net":  # Its patches vary more than its loss falls.
        distances = [float(line.split()[-1]) for line in lines if line]
        assert distances[-1] < distances[0]
    else:
        assert losses[-1] < 0.9 * losses[0]
    assert torch.equal(pp.load_model(path)(data.points[:2]), network(data.points[:2]))
    assert {tensor.dtype for tensor in load_file(path).values()} <= {torch.float16, torch.int64}
    assert f"train {architecture} --data shapes --epochs {epochs}" in network.card.command
    assert "synthetic" in network.card.data
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


def test_an_interrupted_run_resumes_to_the_same_weights(data, tmp_path):
    def interrupt(done, total, line):
        if done == 3:
            raise KeyboardInterrupt

    def train(name, **settings):
        return pp.train("pointnet", data, tmp_path / f"{name}.safetensors", epochs=3, **settings)

    state, steps = torch.get_rng_state(), []
    with pytest.raises(KeyboardInterrupt):
        train("resumed", progress=interrupt)
    with pytest.raises(pp.InputError, match="different seed"):
        train("resumed", seed=1)
    resumed = train("resumed", progress=lambda done, *_: steps.append(done))
    assert steps[0] == 3
    torch.testing.assert_close(resumed.state_dict(), train("whole").state_dict(), atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(pp.InputError, match="already exists"):
        train("whole")


def test_training_can_go_on_from_earlier_weights(data, tmp_path):
    tuned = pp.train("pointnet", data, tmp_path / "a.safetensors", start="pointnet", epochs=1)
    earlier = pp.load_model("pointnet")
    assert (
        torch.cosine_similarity(tuned.fc1.weight.flatten(), earlier.fc1.weight.flatten(), 0) > 0.99
    )
    assert tuned.card.command.startswith(f"{earlier.card.command} && ")
    with pytest.raises(pp.InputError, match="not a dgcnn"):
        pp.train("dgcnn", data, tmp_path / "b.safetensors", start="pointnet")


class Mean(torch.nn.Linear):
    def forward(self, points):
        return super().forward(50 * points.mean(dim=1))


def two_cues(count):
    """x tells the classes apart by 0.02, which an attack undoes; y by 0.3, nearly always."""
    labels = torch.arange(count) % 2
    signs = (2.0 * labels - 1)[:, None]
    points = torch.zeros(count, 32, 3)
    points[..., 0], points[..., 1] = (
        0.02 * signs,
        0.3 * signs * (torch.rand(count, 1) - 0.05).sign(),
    )
    return pp.Dataset(points, labels)


@pytest.mark.parametrize("form", ["online", "fixed"])
def test_adversarial_training_hardens_a_copy_of_the_users_module(form, tmp_path):
    model, data = Mean(3, 2, bias=False), two_cues(640)
    model.weight.data = torch.tensor([[-0.1, 0, 0], [0.1, 0, 0]])
    settings = {"attack": "fgsm", "budget": "linf=0.04"} if form == "fixed" else {}
    hardened = pp.train(
        model, data, tmp_path / "a.safetensors", adversarial=form, epochs=4, **settings
    )
    assert model.weight[1].tolist() == pytest.approx([0.1, 0, 0])
    model_accuracy, hardened_accuracy = (
        pp.evaluate(m, two_cues(60), attacks=["fgsm"]).worst_case["robust_accuracy"].item()
        for m in (model, hardened)
    )
    assert model_accuracy == 0
    assert hardened_accuracy > 0.8
    assert torch.equal(load_file(tmp_path / "a.safetensors")["weight"], hardened.model.weight)


@pytest.mark.parametrize(("form", "attacked"), [(None, 0), ("online", 2 * 32), ("fixed", 10)])
def test_online_attacks_half_of_every_batch_and_fixed_only_once(form, attacked, data, tmp_path):
    counts = []

    class Counted(pp.attacks.Attack):
        def propose(self, task, budget):
            counts.append(len(task.points))
            return task.points + 1

    def stop(done, total, line):
        if line and "1/2" in line:
            raise KeyboardInterrupt

    settings = {"adversarial": form, "attack": form and Counted(), "start": "pointnet", "epochs": 2}
    settings["budget"] = form and "linf=0.04"
    settings["examples"] = 10 if form == "fixed" else None
    with pytest.raises(KeyboardInterrupt):
        pp.train("pointnet", data, tmp_path / "a.safetensors", progress=stop, **settings)
    card = pp.train("pointnet", data, tmp_path / "a.safetensors", **settings).card
    assert sum(counts) == attacked
    assert (f"--adversarial {form} --attack Counted" in card.command) == bool(form)


def test_a_checkpoint_of_format_1_ends_with_the_weights_that_its_release_would_have(tmp_path):
    class Mean(torch.nn.Linear):
        def forward(self, points):
            return super().forward(points.amax(dim=1))

    released, steps = Path(__file__).parent.parent / "released", []
    model, data = Mean(3, 40), pp.Dataset(torch.arange(192.0).view(8, 8, 3).sin() / 2, [0, 1] * 4)
    model.load_state_dict({"weight": torch.full((40, 3), 0.1), "bias": torch.zeros(40)})
    saved = torch.load(released / "mean.checkpoint")
    saved["settings"]["data"] = data.digest()  # Sines round differently between machines.
    torch.save(saved, tmp_path / "mean.checkpoint")
    resumed = pp.train(
        model,
        data,
        tmp_path / "mean.safetensors",
        epochs=3,
        progress=lambda done, *_: steps.append(done),
    )
    assert steps[0] == 2
    torch.testing.assert_close(
        resumed.model.state_dict(), load_file(released / "mean_whole.safetensors")
    )


def test_a_network_that_format_1_began_keeps_that_releases_recipe(data, tmp_path):
    def stop(done, total, line):
        if line:
            raise KeyboardInterrupt

    then = {"label_smoothing": 0.2, "any_heading": False, "jitter": 0}
    whole = pp.train("pointnet", data, tmp_path / "whole.safetensors", epochs=2, settings=then)
    with pytest.raises(KeyboardInterrupt):
        pp.train(
            "pointnet", data, tmp_path / "a.safetensors", epochs=2, settings=then, progress=stop
        )
    saved = torch.load(tmp_path / "a.checkpoint") | {"format_version": 1}
    recorded = ["seed", "data", "epochs", "learning_rate", "weight_decay", "output_share"]
    recorded += ["batch_size", "turned_share", "sparse_until"]
    command = saved["settings"]["command"].partition(" --set")[0]
    saved["settings"] = {key: saved["settings"][key] for key in recorded} | {"command": command}
    torch.save(saved, tmp_path / "a.checkpoint")
    resumed = pp.train("pointnet", data, tmp_path / "a.safetensors", epochs=2)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    assert "--set label_smoothing=0.2" in resumed.card.command


def test_a_second_training_to_one_file_is_refused(data, tmp_path):
    def rival(done, total, line):
        with pytest.raises(pp.InputError, match="another process is writing"):
            pp.train("pointnet", data, tmp_path / "a.safetensors", epochs=1, seed=1)

    first = pp.train("pointnet", data, tmp_path / "a.safetensors", epochs=1, progress=rival)
    assert "--seed 0" in first.card.command
    assert [file.name for file in tmp_path.iterdir()] == ["a.safetensors"]


@pytest.mark.parametrize("shape", [(40, 90), (90, 40)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrix = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(core, torch.eye(40), atol=0.35, rtol=0)
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-3, rtol=0)


def test_a_run_that_format_1_began_on_a_source_without_splits_keeps_its_clouds(
    data, command, tmp_path
):
    def stop(done, total, line):
        if line:
            raise KeyboardInterrupt

    source, out = tmp_path / "all.npz", tmp_path / "a.safetensors"
    np.savez(source, points=data.points, labels=data.labels)
    whole = pp.load_data(source)
    then = whole.select(np.flatnonzero(~validation_mask(whole.labels.numpy())))
    with pytest.raises(KeyboardInterrupt):
        pp.train("pointnet", then, out, epochs=2, data_options=" --points 64", progress=stop)
    checkpoint = out.with_suffix(".checkpoint")
    torch.save(torch.load(checkpoint) | {"format_version": 1}, checkpoint)
    status, _, errors = command(
        "train", "pointnet", "--data", source, "--points", 64, "--epochs", 2, "--out", out
    )
    assert status == 0, errors
    assert pp.load_model(out).card.data == "all.npz: 61 training clouds"
    assert out.stat().st_mode == source.stat().st_mode


def test_a_run_from_bundled_weights_resumes_after_a_release_replaces_them(data, tmp_path):
    def stop(done, total, line):
        if line:
            raise KeyboardInterrupt

    out, settings = tmp_path / "a.safetensors", {"start": "pointnet", "epochs": 2}
    with pytest.raises(KeyboardInterrupt):
        pp.train("pointnet", data, out, progress=stop, **settings)
    saved = torch.load(out.with_suffix(".checkpoint"))
    begun = "an earlier cycle && " + saved["settings"]["command"].rpartition(" && ")[2]
    saved["settings"]["command"] = begun
    torch.save(saved, out.with_suffix(".checkpoint"))
    assert pp.train("pointnet", data, out, **settings).card.command == begun


def test_a_learned_attack_gains_nothing_by_blowing_its_clouds_up(data):
    recipe = RECIPES["learned-ae"].changed(chamfer_weight=3)
    step = Step(0, 0.5, 64, None, pp.adapt(pp.load_model("pointnet")))
    near, far = (recipe.loss(lambda x, s=s: s * x, data.select(slice(4)), step) for s in (1, 1000))
    assert near < 0 < far
