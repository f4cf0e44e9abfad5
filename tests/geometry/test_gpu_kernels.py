"""The GPU's kernels beside the plain definitions in float64: on a card, or else interpreted."""

import os
from itertools import pairwise

import pytest
import torch

from pointprobe import geometry
from pointprobe.geometry import Affine

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    if DEVICE == "cpu":
        assert os.environ["TRITON_INTERPRET"] == "1"
        pytest.importorskip("triton")
        for name in ("dispatch", "search", "pooling"):
            module = f"pointprobe.geometry.{name}"
            monkeypatch.setattr(f"{module}.has_kernels", lambda x: False)
            monkeypatch.setattr(f"{module}.has_gpu_kernels", lambda x: x.dtype == torch.float32)
    elif not geometry.has_gpu_kernels(torch.ones(1, device=DEVICE)):
        pytest.skip("this card does not run the kernels")
    torch.manual_seed(0)


def random(*shape):
    return torch.randn(shape).to(DEVICE)


def layers(*widths):
    return [(random(b, a) / a**0.5, random(b)) for a, b in pairwise(widths)]


def check(operation, inputs, weights, is_low, gradient_size=1.0):
    found = []
    for dtype in (torch.float32, torch.float64):
        own = [x.to(dtype).requires_grad_() for x in inputs]
        with geometry.low_precision(is_low):
            result = operation(*own, [Affine(w.to(dtype), b.to(dtype)) for w, b in weights])
        assert ("Tuned" in result.grad_fn.name()) == (dtype == torch.float32)
        seed = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).to(result)
        gradients = torch.autograd.grad(result, own, gradient_size * seed)
        found.append([result.detach().clamp(min=-1e-3), *gradients])
    # A maximum that rounding flips moves the gradient far more than the value.
    limits = [2e-3, 0.1, 0.1] if is_low else [3e-6] * 3
    for ours, expected, limit in zip(*found, limits, strict=False):
        assert (ours - expected).norm() <= limit * expected.norm()


@pytest.mark.parametrize("is_low", [False, True])
@pytest.mark.parametrize(("size", "widths"), [(150, (3, 40, 200)), (1, (70, 5))])
def test_a_pooled_network(size, widths, is_low):
    check(geometry.pooled_mlp, [random(2, size, widths[0])], layers(*widths), is_low)


@pytest.mark.parametrize("is_low", [False, True])
def test_the_maximum_and_mean(is_low):
    def pooled(x, own):
        return geometry.max_mean_pool(x, own[0], 0.2)

    check(pooled, [random(2, 140, 300)], layers(300, 130), is_low)


@pytest.mark.parametrize("is_low", [False, True])
@pytest.mark.parametrize(
    ("k", "widths", "scale"),
    [(5, (20, 24, 40), 1), (128, (64, 96, 128), 1e6), (64, (128, 128, 256), 1e-3)],
)
def test_balls_whether_full_or_empty_and_at_any_scale(k, widths, scale, is_low):
    points = random(2, 150, 3)
    balls = geometry.ball_query(points, torch.cat([points[:, :3], points[:, :1] + 99], 1), 2, k)
    inputs = [scale * random(2, count, widths[0]) for count in (150, 4)]
    weights = [(weight, scale * bias) for weight, bias in layers(*widths)]

    def grouped(members, centres, own):
        return geometry.grouped_mlp(members, centres, balls, own)

    check(grouped, inputs, weights, is_low, gradient_size=scale**-2)


@pytest.mark.skipif(DEVICE == "cpu", reason="each size of tile is compiled differently for a card")
@pytest.mark.parametrize("is_low", [False, True])
@pytest.mark.parametrize(("k", "width"), [(16, 32), (32, 64), (32, 128), (64, 128), (128, 128)])
def test_every_size_of_tile(k, width, is_low):
    test_balls_whether_full_or_empty_and_at_any_scale(k, (width, width, 2 * width), 1, is_low)


def test_an_edge_convolution():
    x = random(2, 37, 5)
    neighbours = geometry.knn(x, 6)

    def convolved(x, own):
        return geometry.edge_conv(x, neighbours, own[0], 0.2)

    check(convolved, [x], layers(10, 70), False, gradient_size=1e-12)


@pytest.mark.parametrize("size", [1, 7, 300])
def test_the_searches(size):
    points, others = random(2, size, 3), random(2, 9, 3)
    start = torch.tensor([size - 1, 0], device=DEVICE)
    for search in (
        lambda x, y: geometry.knn(x, 4, y),
        lambda x, y: geometry.farthest_points(x, 20),
        lambda x, y: geometry.farthest_points(x, 5, start),
        lambda x, y: geometry.ball_query(x, y, 1.5, 16),
        geometry.nearest_point,
    ):
        assert torch.equal(search(points, others), search(points.double(), others.double()))


def test_copies_of_one_point_are_each_chosen_once():
    points, each = torch.ones(1, 5, 3, device=DEVICE), list(range(5))
    assert geometry.farthest_points(points, 5)[0].tolist() == each
    assert geometry.knn(points, 5)[0, 0].tolist() == each


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_gives_no_index_out_of_range():
    points = torch.full((1, 5, 3), torch.nan, device=DEVICE)
    found = geometry.knn(points, 3), geometry.farthest_points(points, 4)
    assert all(0 <= index.min() <= index.max() < 5 for index in found)
