"""Each tuned layer, and its plain definition, against the materialised form in float64."""

import contextlib
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F

from pointprobe import geometry as g


def affines(weights):
    return [g.Affine(w, b) for w, b in zip(weights[::2], weights[1::2], strict=True)]


def naive_mlp(x, weights):
    for w, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = (x @ w.T + b).relu()
    return x @ weights[-2].T + weights[-1]


def layer_weights(*widths):
    shapes = [s for i, o in pairwise(widths) for s in ((o, i), (o,))]
    return [torch.randn(shape) / shape[-1] ** 0.5 for shape in shapes]


def dense_case(size, width):
    return (
        lambda x, *w: g.dense(x, *affines(w), 0.2),
        lambda x, *w: F.leaky_relu(naive_mlp(x, w), 0.2),
        [torch.randn(3, size, 51), *layer_weights(51, width)],
    )


def pooled_case(size, width):
    return (
        lambda x, *w: g.pooled_mlp(x, affines(w)),
        lambda x, *w: naive_mlp(x, w).amax(1),
        [torch.randn(3, size, 3), *layer_weights(3, 20, width, width + 1)],
    )


def max_mean_case(size, width):
    def naive(x, *w):
        features = F.leaky_relu(naive_mlp(x, w), 0.2)
        return torch.cat([features.amax(1), features.mean(1)], 1)

    return (
        lambda x, *w: g.max_mean_pool(x, *affines(w), 0.2),
        naive,
        [torch.randn(3, size, 48), *layer_weights(48, width)],
    )


def edge_case(size, width):
    index = torch.rand(3, size, size).argsort(2)[..., :5]

    def naive(x, *w):
        others = torch.stack([cloud[i] for cloud, i in zip(x, index, strict=True)])
        centres = x[:, :, None].expand_as(others)
        return F.leaky_relu(naive_mlp(torch.cat([others - centres, centres], 3), w), 0.2).amax(2)

    return (
        lambda x, *w: g.edge_conv(x, index, *affines(w), 0.2),
        naive,
        [torch.randn(3, size, 6), *layer_weights(12, width)],
    )


def grouped_case(size, width):
    balls = torch.rand(3, 70, size).argsort(2)[..., :30]
    balls[torch.arange(balls.shape[2]) > torch.randint(30, (3, 70, 1))] = -1

    def naive(members, centres, *w):
        padded = torch.where(balls < 0, balls[..., :1], balls)
        others = torch.stack([cloud[i] for cloud, i in zip(members, padded, strict=True)])
        return naive_mlp((others - centres[:, :, None]).relu(), w).amax(2)

    return (
        lambda members, centres, *w: g.grouped_mlp(members, centres, balls, affines(w)),
        naive,
        [torch.randn(3, size, 24), torch.randn(3, 70, 24), *layer_weights(24, 40, width)],
    )


def joined_case(size, width):
    member, centre = torch.randint(size, (3 * size,)), torch.randint(4, (3 * size,))
    return (
        lambda members, centres: g.joined_pairs(members, centres, member, centre, 0.2),
        lambda members, centres: F.leaky_relu(members[member] - centres[centre], 0.2),
        [torch.randn(size, width), torch.randn(4, width)],
    )


CASES = [dense_case, pooled_case, max_mean_case, edge_case, grouped_case, joined_case]


def derivatives(function, inputs, second=False):
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    result = function(*inputs)
    probe = torch.arange(result.numel()).sin().view_as(result).to(result.dtype)
    first = torch.autograd.grad((result.square() * probe).sum(), inputs, create_graph=second)
    if second:
        return torch.autograd.grad(first[0].square().sum(), inputs)
    return result, *first


def errors(found, expected):
    return [((a - b).norm() / b.norm()).item() for a, b in zip(found, expected, strict=True)]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("size", "width"), [(1, 5), (7, 64), (101, 97), (1100, 130)])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, g.plain_definitions])
def test_values_and_gradients(case, size, width, mode):
    ours, naive, inputs = case(size, width)
    with mode():
        found = derivatives(ours, inputs)
    assert max(errors(found, derivatives(naive, [x.double() for x in inputs]))) < 1e-4


@pytest.mark.parametrize("case", CASES)
def test_second_derivatives(case):
    ours, naive, inputs = case(20, 9)
    expected = derivatives(naive, [x.double() for x in inputs], second=True)
    assert max(errors(derivatives(ours, inputs, second=True), expected)) < 1e-4


@pytest.mark.parametrize("case", CASES)
def test_low_precision_stays_close(case):
    ours, naive, inputs = case(200, 64)
    with g.low_precision():
        found = derivatives(ours, inputs)
    value, *gradients = errors(found, derivatives(naive, [x.double() for x in inputs]))
    assert value < 1e-3
    assert max(gradients) < 0.1  # Rounding hands some channels to another row.


@pytest.mark.skipif(not g.HAS_PAIRS, reason="no 16-bit products on this processor")
@pytest.mark.parametrize("depth", [48, 131, 2048])
def test_a_rounded_product_is_right_at_every_scale_and_cannot_overflow(depth):
    weight = torch.randn(50, depth) * 10.0 ** torch.linspace(-6, 6, 50)[:, None]
    x = torch.randn(13, depth) * 10.0 ** torch.linspace(-24, 24, 13)[:, None]
    weight[0], weight[1] = 1, F.one_hot(torch.tensor(depth - 1), depth)
    x = torch.cat([x, weight[:3], -weight[:3], torch.zeros(1, depth)])  # The largest sums.
    with g.low_precision():
        found = g.dense(x, g.Affine(weight))
        assert torch.equal(found[5:6], g.dense(x[5:6], g.Affine(weight)))
        assert g.dense(x[:1] * torch.nan, g.Affine(weight)).isnan().all()
    x, weight = x.double(), weight.double()
    error, scale = (found - x @ weight.T).abs(), x.norm(dim=1)[:, None] * weight.norm(dim=1)
    assert (error <= depth**0.5 / 32767 * scale).all()
    assert (error > 3e-6 * scale).any()


def test_an_empty_ball_passes_no_gradient():
    members = torch.randn(1, 4, 8, requires_grad=True)
    balls = torch.tensor([[[-1, -1], [2, -1], [-1, -1]]])
    result = g.grouped_mlp(members, torch.zeros(1, 3, 8), balls, affines(layer_weights(8, 5)))
    result.backward(torch.ones_like(result))
    assert result.isinf().all(2).tolist() == [[True, False, True]]
    assert members.grad.any(2).tolist() == [[False, False, True, False]]


def test_the_wrong_channel_count_is_refused():
    with pytest.raises(ValueError, match="expected 4 channels"):
        g.dense(torch.randn(2, 5), *affines(layer_weights(4, 3)))
