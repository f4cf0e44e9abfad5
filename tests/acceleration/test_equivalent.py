"""A stranger's model is searched on an equivalent only where that is safe."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pointprobe as pp
from pointprobe.acceleration import Equivalent
from pointprobe.attacks.suite.masking import margin_gradient
from pointprobe.attacks.suite.straight_through import straight_through
from pointprobe.models.accelerating import accelerated


def spread_out(cloud, how_many):
    gaps = torch.full(cloud.shape[:2], torch.inf)
    chosen = [torch.randint(0, cloud.shape[1], (len(cloud),))]
    for _ in range(how_many - 1):
        last = cloud[torch.arange(len(cloud)), chosen[-1]]
        gaps = gaps.minimum((cloud - last[:, None]).square().sum(-1))
        chosen.append(gaps.argmax(1))
    return torch.stack(chosen, 1)


def close_by(middles, cloud, most, reach):
    order = torch.arange(cloud.shape[1]).expand(*middles.shape[:2], -1)
    inside = order.masked_fill(torch.cdist(middles, cloud) > reach, 10**6).sort().values[..., :most]
    return torch.where(inside == 10**6, inside[..., :1], inside)


def friends(channels_first, k):
    rows = channels_first.mT
    return torch.cdist(rows, rows).topk(k + 1, largest=False).indices[..., 1:]


def knn(channels_first, k):
    """Despite its name, the farthest."""
    rows = channels_first.mT
    return torch.cdist(rows, rows).topk(k).indices


def take(rows, index):
    return rows[torch.arange(len(rows)).view(-1, *[1] * (index.ndim - 1)), index]


class Edges(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Sequential(nn.Conv2d(3, 96, 1), nn.BatchNorm2d(96), nn.ReLU(inplace=True))

    def forward(self, x):
        offsets = take(x, self.search(x.mT)) - x[:, :, None]
        return self.layer(offsets.permute(0, 3, 1, 2)).max(3)[0].mT

    def search(self, x):
        return friends(x, 20)


class Net(nn.Module):
    def __init__(self, edges=Edges):
        super().__init__()
        self.edges, self.head = edges(), nn.Linear(96, 40)
        self.eval()

    def forward(self, x):
        self.latest = self.edges(x)
        return 30 * self.head(self.latest.amax(1))


class Balls(Edges):
    def forward(self, x):
        middles = take(x, spread_out(x, 128))
        offsets = take(x, close_by(middles, x, 48, 0.3)) - middles[:, :, None]
        return self.layer(offsets.permute(0, 3, 1, 2)).max(3)[0].mT


class Misnamed(Edges):
    def search(self, x):
        return knn(x, 20)


class Aliasing(Edges):
    def forward(self, x):
        rows = take(x, self.search(x.mT))
        channels_first = rows.permute(0, 3, 1, 2)
        rows -= x[:, :, None]  # Changes the view too, which a deferred tensor does not see.
        return self.layer(channels_first).max(3)[0].mT


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return 2 * x

    @staticmethod
    def backward(_, gradient):
        return 2 * gradient


class OwnBackward(Edges):
    def forward(self, x):
        return Doubled.apply(super().forward(x))


class Noisy(Edges):
    def forward(self, x):
        return F.dropout(super().forward(x), 0.1)


@pytest.fixture(scope="module")
def data():
    return pp.load_data("shapes", limit=4, points=256)


def equivalent_of(model, data, **interface):
    return accelerated(pp.adapt(model, probe_points=256, **interface), data, 100).equivalent


@pytest.mark.parametrize(
    ("edges", "kinds"),
    [(Edges, ["kNN"]), (Balls, ["sampling", "ball query"]), (Misnamed, []), (OwnBackward, ["kNN"])],
)
def test_searches_are_known_by_what_they_do(edges, kinds, data):
    equivalent = equivalent_of(Net(edges), data)
    assert equivalent.searches.kinds == kinds
    assert equivalent.rewrites and not equivalent.exempt


def test_a_part_that_disagrees_runs_as_written(data):
    model = Net(Aliasing)
    equivalent = equivalent_of(model, data)
    assert equivalent is None or equivalent.exempt == "Aliasing"
    searched = accelerated(pp.adapt(model), data, 100)
    logits = searched.attack_logits(data.points, searched.origin(data), 0)
    torch.testing.assert_close(logits, model(data.points), atol=0.02, rtol=0)


def test_a_function_around_a_module_is_served_too(data):
    net = Net()
    assert equivalent_of(lambda x: net(x).log_softmax(1), data).searches.kinds == ["kNN"]


class Cancelling(Edges):
    """Adds a large constant to its hidden channels, which the next layer takes away again."""

    def __init__(self):
        super().__init__()
        self.layer[1].bias.data += 100
        self.mixing = nn.Linear(96, 96)
        self.mixing.bias.data = -100 * self.mixing.weight.data.sum(dim=1)

    def forward(self, x):
        return self.mixing(super().forward(x))


@pytest.mark.skipif(not pp.geometry.HAS_PAIRS, reason="no 16-bit products on this processor")
def test_products_stay_in_float32_where_16_bits_are_too_few(data):
    assert equivalent_of(Net(), data).tolerates_rounding
    equivalent = equivalent_of(Net(Cancelling), data)
    assert equivalent.rewrites and not equivalent.tolerates_rounding


def test_a_model_that_draws_stays_in_one_thread(data):
    assert equivalent_of(Net(), data).thread_safe
    assert not equivalent_of(Net(Noisy), data).thread_safe


def test_none_is_made_where_it_is_unwanted_or_cannot_repay(data, pointnet):
    hooked = Net()
    hooked.head.register_forward_hook(lambda *_: None)
    tiny = nn.Sequential(nn.Conv1d(3, 5, 1), nn.AdaptiveMaxPool1d(1))
    assert not any(equivalent_of(model, data) for model in (hooked, tiny, pointnet))
    assert equivalent_of(Net(), data, accelerate=False) is None
    assert pp.attacks.FGSM().searched(pp.adapt(Net()), data).equivalent is None


def attacked(model, data, attack=None, **interface):
    attack = attack or pp.attacks.PGD(steps=15)
    labels = model(data.points).argmax(1)
    return attack(pp.adapt(model, **interface), data.points, labels, budget=pp.Linf(0.1))


def test_the_attack_is_as_strong_and_repeatable_and_the_model_is_untouched(data):
    model = Net()
    weights, names = copy.deepcopy(model.state_dict()), dict(globals())
    result = attacked(model, data)
    assert torch.equal(result.points, attacked(model, data).points)
    assert torch.equal(result.success, attacked(model, data, accelerate=False).success)
    assert torch.equal(result.predictions, model(result.points).argmax(1))
    assert type(model) is Net and type(model.latest) is torch.Tensor
    assert all(globals()[name] is value for name, value in names.items())
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert all(weight.requires_grad for weight in model.parameters())


def test_new_weights_are_never_searched_on_the_old_ones(data):
    classifier, labels = pp.adapt(Net()), torch.zeros(4, dtype=torch.long)
    attack = pp.attacks.PGD(steps=15)
    attack(classifier, data.points, labels, budget=pp.Linf(0.1))
    classifier.model.head.weight.data *= -1
    again = attack(classifier, data.points, labels, budget=pp.Linf(0.1))
    fresh = attack(copy.deepcopy(classifier), data.points, labels, budget=pp.Linf(0.1))
    assert torch.equal(again.points, fresh.points)


@pytest.mark.parametrize("fault", ["raises", "is fooled at once"])
def test_an_equivalent_that_goes_wrong_later_costs_no_success(fault, data, monkeypatch):
    model, attack = Net(), pp.attacks.Adv3D(steps=30, rounds=1)
    expected = attacked(model, data, attack, accelerate=False).success
    assert expected.any()
    call = Equivalent.__call__

    def faulty(self, points):
        logits = call(self, points)
        if self.gain == 1:  # It is still being checked.
            return logits
        if fault == "raises":
            raise RuntimeError
        return -logits

    monkeypatch.setattr(Equivalent, "__call__", faulty)
    assert torch.equal(attacked(model, data, attack).success, expected)


class Rounding(Edges):
    def forward(self, x):
        return super().forward((x * 64).round() / 64)


def test_the_suite_still_repairs_a_masked_gradient(data):
    searched = accelerated(pp.adapt(Net(Rounding)), data, 100)
    task = pp.attacks.Task.of(searched, data, pp.attacks.Untargeted(data.labels * 0), range(4), 0)
    assert searched.equivalent and not margin_gradient(task).any()
    assert margin_gradient(straight_through(task)).flatten(1).any(dim=1).all()


def test_the_run_says_what_it_gained_and_one_option_turns_it_off(command, tmp_path, no_page):
    common = ["evaluate", "--model", f"{__file__}:Net", "--points", 256, "--limit", 4, "--no-check"]
    common += ["--attack", "pgd,steps=15"]
    for options, is_said in (([], True), (["--no-accelerate"], False)):
        status, output, errors = command(*common, *options, "--out", tmp_path / str(is_said))
        assert status == 0, errors
        assert ("times as fast a pass" in " ".join((output + errors).split())) == is_said
