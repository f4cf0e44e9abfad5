"""Each way of writing a layer gives the same values and gradients when it is rewritten."""

from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pointprobe import geometry
from pointprobe.acceleration.deferred import Identities, realised
from pointprobe.acceleration.rewriting import Rewriting
from pointprobe.acceleration.tally import Tally

B, N, K, C = 2, 70, 9, 5
BATCH = torch.arange(B)[:, None, None]


class Layers:
    """The same frozen layers at each call, by name and width."""

    def __init__(self):
        self.made = {}

    def __call__(self, name, x, width, slope=None, *, last=False):
        if name not in self.made:
            kind = nn.Conv1d if x.ndim == 3 else nn.Conv2d
            linear = nn.Linear(x.shape[-1], width) if last else kind(x.shape[1], width, 1)
            norm = (nn.BatchNorm1d if x.ndim == 3 else nn.BatchNorm2d)(width)
            for values in (norm.weight, norm.bias, norm.running_mean):
                nn.init.normal_(values)  # Negative scales too, which turn a maximum round.
            self.made[name] = (
                nn.ModuleList([linear, norm]).to(x.device).eval().requires_grad_(False)
            )
        linear, norm = self.made[name]
        x = norm(linear(x).movedim(-1, 1)).movedim(1, -1) if last else norm(linear(x))
        return x if slope is None else F.leaky_relu(x, slope, inplace=True)


def edges(x, index):
    others = x.view(B * N, C)[(index + BATCH * N).view(-1), :].view(B, N, K, C)
    centres = x.view(B, N, 1, C).repeat(1, 1, K, 1)
    return torch.cat([others - centres, centres], dim=3).permute(0, 3, 1, 2).contiguous()


def edge_conv(x, index, layer):
    return layer("a", edges(x, index), 19, 0.2).max(dim=-1)[0]


def two_leaky_layers(x, index, layer):
    return layer("b", layer("a", edges(x, index), 8, 0.2), 19, 0.2).amax(3)


def set_abstraction(x, index, layer):
    index = torch.where(torch.arange(K, device=x.device) < 4, index, index[..., :1])[:, :20]
    offsets = x[..., :3][BATCH, index, :]
    offsets -= x[:, :20, None, :3]
    offsets /= 0.4
    rows = torch.cat([offsets, x[BATCH, index]], dim=-1).permute(0, 3, 2, 1)
    for name in "abc":
        rows = layer(name, rows, 17, 0)
    return torch.max(rows, 2).values


def groups_as_a_batch(x, index, layer):
    rows = edges(x, index).permute(0, 2, 1, 3).reshape(-1, 2 * C, K)
    return F.adaptive_max_pool1d(layer("b", layer("a", rows, 8, 0), 8, 0), 1).view(B, N, -1)


def channels_last(x, index, layer):
    flat = index.view(B, -1, 1).expand(-1, -1, C)
    rows = x.gather(1, flat).view(B, N, K, C) - x.unsqueeze(2)
    return layer("b", layer("a", rows, 8, 0, last=True), 8, last=True).max(2)[0]


def channels_first(x, index, layer):
    rows = torch.gather(x.mT, 2, index.view(B, 1, -1).repeat(1, C, 1)).view(B, C, N, K)
    return F.max_pool2d(layer("a", rows, 8, 0), [1, K])


def two_indices(x, index, layer):
    rows = (x[BATCH, index] + 2 * x[BATCH, index.flip(1)]).permute(0, 3, 1, 2)
    return layer("b", layer("a", rows, 8, 0), 8, 0).amax(-1)


def both_pools(x, index, layer):
    rows = layer("a", x.mT, 40, 0.2)
    return torch.cat([F.adaptive_max_pool1d(rows, 1), F.adaptive_avg_pool1d(rows, 1)], 1)


def global_feature(x, index, layer):
    rows = layer("b", layer("a", x.mT, 8, 0), 16)
    joined = torch.cat([rows.max(2, keepdim=True)[0].expand(-1, -1, N), rows], dim=1)
    return layer("d", layer("c", joined, 32, 0), 8).max(2)[0]


def residual_in_place(x, index, layer):
    first = layer("a", x.mT, 8)
    second = first.mean(2, keepdim=True)
    first += 1  # After the mean has read it.
    second = layer("b", second + first, 8)
    second += first
    second[:, 0] = 3
    return second.relu_().view(B, -1)


def winners_and_means(x, index, layer):
    rows = layer("a", edges(x, index), 8, 0.1)
    values, winners = rows.max(dim=3)
    return values * winners + rows.mean(-1)


def over_channels_and_centres(x, index, layer):
    rows = layer("a", edges(x, index), 8, 0.1)
    return rows.amax(1).sum(1) + layer("b", edges(x, index), 8).amax(2).sum(1)


def negative_indices(x, index, layer):
    return layer("a", x[BATCH, index - N].permute(0, 3, 1, 2), 8, 0).amax(3)


def partly_without_gradient(x, index, layer):
    rows = layer("a", edges(x, index), 8, 0.1)
    with torch.no_grad():
        weights = rows.amax(3, keepdim=True)
    return (rows * weights).sum(3) + layer("b", edges(x.detach(), index), 8).amax(3)


def steep_slope(x, index, layer):
    return F.leaky_relu(layer("a", edges(x, index), 8), -0.5).amax(3)


POOLS = {
    edge_conv: "gathered_max",
    channels_first: "gathered_max",
    set_abstraction: "grouped_mlp",
    groups_as_a_batch: "grouped_mlp",
    channels_last: "grouped_mlp",
    two_leaky_layers: "pooled_mlp",
    two_indices: "pooled_mlp",
    global_feature: "pooled_mlp",
    both_pools: "max_mean_pool",
}
OTHERS = [
    residual_in_place,
    winners_and_means,
    over_channels_and_centres,
    negative_indices,
    partly_without_gradient,
    steep_slope,
]


def both_ways(network):
    x, layer = torch.randn(B, N, C, requires_grad=True), Layers()
    index = torch.rand(B, N, N).argsort(dim=2)[..., :K].contiguous()
    expected = network(x, index, layer)
    with Tally() as before:
        network(x, index, layer)
    identities = Identities()
    for _ in range(2):  # The second time, the composed weights are looked up.
        with Tally() as after:
            with Rewriting(identities):
                found = network(x, index, layer)
            found = realised(found)
    mixture = torch.randn(expected.shape)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(y, x, mixture)[0] for y in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)
    assert before.terms and (not after.terms or not geometry.has_kernels(x))


@pytest.mark.parametrize(("network", "pool"), POOLS.items())
def test_each_form_reaches_its_pool(network, pool, monkeypatch):
    monkeypatch.setattr(geometry, pool, spy := Mock(wraps=getattr(geometry, pool)))
    both_ways(network)
    assert spy.called


@pytest.mark.parametrize("network", OTHERS)
def test_other_forms_keep_their_meaning(network):
    both_ways(network)


@pytest.mark.parametrize("network", [*POOLS, *OTHERS])
def test_the_algebra_needs_no_kernels(network):
    with geometry.plain_definitions():
        both_ways(network)


@pytest.mark.parametrize("network", [*POOLS, *OTHERS])
def test_nothing_leaves_another_device_or_waits_for_it(network, monkeypatch):
    """A tensor on the meta device has no values to read."""
    monkeypatch.setitem(globals(), "BATCH", BATCH.to("meta"))
    x, layer = torch.empty(B, N, C, device="meta"), Layers()
    with Rewriting(Identities()):
        found = network(x, torch.empty(B, N, K, dtype=torch.long, device="meta"), layer)
    assert realised(found).is_meta and realised(found).shape == found.shape


def test_an_index_out_of_range_still_raises():
    with Rewriting(Identities()), pytest.raises(IndexError):
        torch.randn(4, 3)[torch.tensor([0, 1, 2, 3, 4])]


@pytest.mark.parametrize("largest", [True, False])
def test_top_k_of_a_distance_matrix(largest):
    scores = torch.randn(2, 200, 203)
    with Rewriting(Identities()):
        values, index = scores.topk(7, largest=largest)
    expected = scores.topk(7, largest=largest)
    assert torch.equal(realised(values), expected.values) and torch.equal(index, expected.indices)
