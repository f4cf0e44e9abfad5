import pytest
import torch
from safetensors.torch import load_file

import pointprobe as pp
from pointprobe.models import ARCHITECTURES
from pointprobe.training.optimiser import orthogonalised
from pointprobe.training.recipes import RECIPES


@pytest.fixture(scope="module")
def data():
    return pp.load_data("shapes", "train", 64, points=64, classes=["airplane", "bottle"])


def test_every_architecture_has_a_recipe():
    assert RECIPES.keys() == ARCHITECTURES.keys()


@pytest.mark.parametrize("architecture", RECIPES)
def test_training_lowers_the_loss_and_writes_a_card(architecture, data, tmp_path):
    lines, path = [], tmp_path / "net.safetensors"
    network = pp.train(
        architecture,
        data,
        path,
        validation=data,
        epochs=5,
        progress=lambda *step: lines.append(step[2]),
    )
    losses = [float(line.split("loss ")[1].split(",")[0]) for line in lines if line]
    assert losses[-1] < 0.9 * losses[0]
    assert torch.equal(pp.load_model(path)(data.points[:2]), network(data.points[:2]))
    assert {tensor.dtype for tensor in load_file(path).values()} <= {torch.float16, torch.int64}
    assert f"train {architecture} --data shapes --epochs 5" in network.card.command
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


@pytest.mark.parametrize("shape", [(40, 90), (90, 40)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrix = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(core, torch.eye(40), atol=0.35, rtol=0)
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-3, rtol=0)
