"""The contract of every registered architecture."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from textbook import Textbook

import pointprobe as pp
from pointprobe import geometry
from pointprobe.architectures import ARCHITECTURES
from pointprobe.models.weights import build

# These have no textbook form; tests/generative checks their parts, and the paper's large pair.
GENERATIVE = dict.fromkeys(["lg-gan", "r-gan", "l-gan"], (2, 1))
GENERATIVE |= dict.fromkeys(["advgcgan", "advgcgan-plus"], (2, 7))


@pytest.fixture(params=[n for n in ARCHITECTURES if n not in ("advgcgan-paper", "learned-ae")])
def name(request):
    return request.param


@pytest.fixture
def network(name):
    """Random weights, with statistics and scales of both signs, so that folding matters."""
    network = build(name, 7).eval().requires_grad_(False)
    for module in network.modules():
        if hasattr(module, "running_var"):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.2, 0.6)
            module.weight.uniform_(-0.5, 1.5)
            module.bias.normal_(0, 0.1)
        elif hasattr(module, "weight"):
            module.weight.normal_(0, module.weight[0].numel() ** -0.5)
    return network


def clouds(count, size):
    return pp.load_data("shapes", limit=count, points=size).points


def with_gradient(model, points):
    points = points.clone().requires_grad_()
    result = model(points)
    return result.detach(), torch.autograd.grad(result.sin().sum(), points)[0]


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def test_matches_the_textbook_form(name, network):
    points, exact = clouds(1, 520), copy.deepcopy(network).double()
    expected = with_gradient(
        exact if name in GENERATIVE else Textbook(name, exact), points.double()
    )
    plain, tuned = with_gradient(exact, points.double()), with_gradient(network, points)
    assert max(map(error, plain, expected)) < 1e-9
    assert error(tuned[0], expected[0]) < 1e-3
    assert error(tuned[1], expected[1]) < 0.05  # Rounding flips near-ties of a maximum.


def test_a_cloud_gets_the_same_bits_in_any_batch(network):
    points = clouds(5, 133)
    result, gradient = with_gradient(network, points)
    for row in (0, 4):
        alone = with_gradient(network, points[row : row + 1])
        assert torch.equal(alone[0][0], result[row])
        assert torch.equal(alone[1][0], gradient[row])


def test_clouds_may_differ_in_size(network):
    ragged = [clouds(1, size)[0] * scale for size, scale in [(32, 1), (90, 1), (32, 0.5), (1, 1)]]
    for found, cloud in zip(network(ragged), ragged, strict=True):
        assert torch.equal(found, network(cloud[None])[0])


def test_second_derivatives_match_the_plain_definitions(name, network):
    def curvature():
        points = clouds(2, 48).requires_grad_()
        (gradient,) = torch.autograd.grad(network(points).sin().sum(), points, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), points)[0]

    tuned = curvature()
    with geometry.plain_definitions():
        # With activations at every point, one of a segmenter's may round to the other side of 0.
        assert error(tuned, curvature()) < (1e-2 if name == "pointnet2-seg" else 1e-3)


def test_training_gradients_match_the_plain_definitions(network):
    def gradients():
        torch.manual_seed(1)
        trained = copy.deepcopy(network).train().requires_grad_()
        trained(clouds(12, 96)).sin().sum().backward()
        return torch.cat([w.grad.flatten() for w in trained.parameters() if w.grad is not None])

    tuned = gradients()
    with geometry.plain_definitions():
        assert error(tuned, gradients()) < 0.1


def test_edited_weights_take_effect(network):
    points = clouds(2, 64)
    before = network(points)
    for weight in network.parameters():
        weight.data.mul_(1.1)  # Leaves the version counter as it was.
    assert not torch.equal(network(points), before)
    assert torch.equal(network(points), pickle.loads(pickle.dumps(network))(points))


def test_gradients_still_flow_after_inference_mode(network):
    points = clouds(3, 64)
    with torch.inference_mode():
        expected = network(points)
    result, gradient = with_gradient(network, points)
    assert torch.equal(result, expected)
    assert gradient.any()


def test_runs_without_reading_values(name):
    result = build(name, 7).eval().to("meta")(torch.empty(2, 40, 3, device="meta"))
    shapes = {
        "pointnet2-seg": (2, 40, 7),
        "autoencoder": (2, 1024, 3),
        "autoencoder-defense": (2, 1024, 3),
        "pu-net": (2, 80, 3),
    }
    assert result.shape == (shapes | GENERATIVE).get(name, (2, 7))


@pytest.mark.parametrize(
    ("points", "message"),
    [(torch.full((1, 40, 3), torch.nan), "NaN"), (torch.zeros(1, 3, 40), r"\[B, N, 3\]")],
)
def test_bad_points_are_refused(points, message):
    with pytest.raises(pp.InputError, match=message):
        build("dgcnn", 4).eval()(points)


def test_sampled_statistics_are_batch_norm_when_the_sample_is_everything():
    ours = build("autoencoder", 0).double()
    theirs, points = copy.deepcopy(ours), clouds(4, 200).double()
    ours(points).sin().sum().backward()
    Textbook("autoencoder", theirs)(points).sin().sum().backward()
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(a.grad, b.grad)
    for a, b in zip(ours.encoder, theirs.encoder, strict=True):
        torch.testing.assert_close(a[1].running_mean, b[1].running_mean)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_survives_forked_loader_workers_and_leaves_threads_alone():
    script = """
import threading, torch
from pointprobe.models.weights import build
torch.set_num_threads(2)
model, points = build("dgcnn", 4).eval().requires_grad_(False), torch.rand(4, 64, 3)
expected = model(points)
loader = torch.utils.data.DataLoader(
    [0, 1], num_workers=2, collate_fn=lambda _: model(points), timeout=60,
    multiprocessing_context="fork",
)
assert all(torch.equal(result, expected) for result in loader)
counts = [torch.get_num_threads()]
thread = threading.Thread(target=lambda: counts.append(torch.get_num_threads()))
thread.start(); thread.join()
assert counts == [2, 2], counts
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


@pytest.mark.parametrize(
    "name", ["pointnet", "pointnet2-ssg", "pointnet2-msg", "dgcnn", "autoencoder"]
)
def test_a_hook_on_any_layer_fires_and_changes_no_result(name, shapes):
    model, points, fired = pp.load_model(name), shapes.points[:2], {}
    expected = model(points)
    layers = [m for m in model.modules() if not isinstance(m, torch.nn.ModuleList)]
    for layer in layers:
        layer.register_forward_hook(lambda layer, _, output: fired.update({layer: output}))
    torch.testing.assert_close(model(points), expected, atol=2e-3, rtol=1e-3)
    assert fired.keys() == set(layers)
    assert not pp.adapt(model).capabilities.thread_safe


def test_weights_are_searched_for_changes_once_an_attack_and_again_after_it(monkeypatch):
    model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1, points=32)
    searches, checksums = [], pp.geometry.checksums
    monkeypatch.setattr(pp.geometry, "checksums", lambda x: searches.append(1) or checksums(x))
    counts = []
    for steps in (2, 8):
        searches.clear()
        pp.attacks.IFGM(steps=steps)(model, data.points, data.labels, budget=pp.L2(1))
        counts.append(len(searches))
    assert counts[0] == counts[1] > 0
    before = model(data.points)
    model.fc3.bias.data += 1
    torch.testing.assert_close(model(data.points), before + 1)
