"""What holds for every corruption of the registry."""

import random

import numpy as np
import pytest
import torch

import pointprobe as pp
from pointprobe.corruptions import BENCHMARKS, CORRUPTIONS
from pointprobe.corruptions.applying import corrupted_set

every_corruption = pytest.mark.parametrize("name", CORRUPTIONS)


def sphere(*shape):
    return torch.nn.functional.normalize(torch.randn(*shape, 3), dim=-1)


@every_corruption
def test_a_cloud_depends_on_the_seed_and_its_position_alone(name, shapes):
    x = shapes.points[:3]
    before, states = x.clone(), (torch.get_rng_state(), np.random.get_state()[1], random.getstate())
    found = pp.corrupt(x, name, seed=4)
    assert torch.equal(x, before) and torch.equal(torch.get_rng_state(), states[0])
    assert (np.random.get_state()[1] == states[1]).all() and random.getstate() == states[2]

    in_a_list = pp.corrupt([x[2, :50], x[1]], name, seed=4)
    assert isinstance(in_a_list, list) and torch.equal(in_a_list[1], found[1])
    assert torch.equal(corrupted_set(pp.Dataset(x[2:]), name, 3, 4, first=2).points[0], found[2])
    for other in (pp.corrupt(x, name, seed=5)[1], pp.corrupt(x[1:], name, seed=4)[0]):
        assert not torch.equal(other, found[1])


@every_corruption
@pytest.mark.parametrize("size", [1, 13, 1000])
def test_any_batch_gives_a_finite_batch_near_the_unit_sphere(name, size):
    flat, one_place = sphere(size) * torch.tensor([1, 1, 0]), torch.zeros(size, 3)
    x = torch.stack([sphere(size), flat, one_place]).double().requires_grad_()
    for severity in (1, 5):
        found = pp.corrupt(x, name, severity)
        assert found.dtype == torch.float64 and (len(found), found.shape[2]) == (3, 3)
        assert max(0.2 * size, 1) <= found.shape[1] <= 2 * size
        assert found.abs().max() < 1.3
        assert size == 1 or not torch.equal(found, x)


@every_corruption
def test_a_large_cloud_changes_size_in_the_same_ratio(name):
    # A table of all pairs would take 20 GB.
    large, usual = (pp.corrupt(sphere(1, n), name, 1).shape[1] / n for n in (51_200, 1024))
    assert large == pytest.approx(usual, abs=1e-3)


@every_corruption
def test_features_follow_the_points(name):
    x = sphere(2, 512)
    found = pp.corrupt(pp.Dataset(x, features=x.clone()), name, 1)
    assert torch.equal(found.points, pp.corrupt(x, name, 1)) and torch.equal(found.clean, x)
    # Each point's feature is where it came from, so the two agree up to a change of frame.
    for points, origins in zip(found.points, found.features, strict=True):
        assert min(np.corrcoef(points[:, a], origins[:, a])[0, 1] for a in range(3)) > 0.9


@every_corruption
def test_list_explains_it(name, command):
    assert name not in BENCHMARKS and len(CORRUPTIONS[name].levels) == 5
    status, out, _ = command("list", name)
    assert status == 0 and CORRUPTIONS[name].function.__doc__ in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("jiter",), "did you mean 'jitter'"),
        (("modelnet-c",), "name one corruption"),
        (("jitter", 0), "from 1 to 5"),
        (("jitter", 2.5), "from 1 to 5"),
        (("jitter", True), "must be a number"),
        (("jitter", 1, -1), "seed must be"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(pp.InputError, match=message):
        pp.corrupt(sphere(1, 20), *arguments)


@pytest.mark.parametrize("x", [torch.zeros(20, 3), np.zeros((1, 20, 3)), torch.zeros(1, 2, 3) / 0])
def test_bad_clouds_are_refused(x):
    with pytest.raises(pp.InputError):
        pp.corrupt(x, "jitter")
