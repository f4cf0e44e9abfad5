"""Each measure against a naive twin."""

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import pointprobe as pp
from pointprobe import geometry
from pointprobe.studies.generative import quality as measures


def clouds(count, size, seed):
    return pp.load_data("shapes", "train", count, points=size, seed=seed).points


def chamfer(a, b):
    squares = cdist(a, b, "sqeuclidean")
    return squares.min(axis=0).mean() + squares.min(axis=1).mean()


def emd(a, b):
    costs = cdist(a, b)
    return costs[linear_sum_assignment(costs)].mean()


def table(distance, first, second):
    return np.array([[distance(a, b) for b in second] for a in first])


@pytest.mark.parametrize("sizes", [(1, 1), (70, 33), (128, 200)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_chamfer_matrix(sizes, dtype):
    a, b = torch.rand(3, sizes[0], 3, dtype=dtype), torch.rand(4, sizes[1], 3, dtype=dtype)
    np.testing.assert_allclose(geometry.chamfer_matrix(a, b), table(chamfer, a, b), rtol=1e-5)


@pytest.mark.parametrize("seed", [0, 1])
def test_mmd_coverage_and_nearest_neighbour_accuracy(seed):
    made, reference = 0.95 * clouds(14, 40, seed), clouds(11, 40, seed + 5)
    found = measures.quality(made, reference)
    for name, distance in (("chamfer", chamfer), ("emd", emd)):
        distances = table(distance, made, reference)
        assert found[f"mmd_{name}"] == pytest.approx(np.mean([min(c) for c in distances.T]), 1e-5)
        assert found[f"coverage_{name}"] == len({row.argmin() for row in distances}) / 11
    both = torch.cat([made, reference])
    nearest = (table(chamfer, both, both) + 99 * np.eye(25)).argmin(axis=1)
    assert found["nna_chamfer"] == np.mean((nearest < 14) == (np.arange(25) < 14))


def test_most_matchings_are_skipped():
    assert measures.nearest_emds(clouds(20, 64, 0), clouds(20, 64, 1)).isinf().float().mean() > 0.5


def test_jsd():
    axis = np.linspace(-0.5, 0.5, 28)
    nodes = np.array([(x, y, z) for x in axis for y in axis for z in axis])
    nodes = nodes[(nodes**2).sum(axis=1) <= 0.25]

    def shares(points):
        nearest = cdist(points.flatten(0, 1) / 2, nodes).argmin(axis=1)
        return np.bincount(nearest, minlength=len(nodes)) / len(nearest)

    def entropy(p):
        return -sum(share * np.log2(share) for share in p if share)

    a, b = clouds(5, 60, 0), 1.1 * clouds(4, 50, 1)
    p, q = shares(a), shares(b)
    assert measures.jsd(a, b) == pytest.approx(entropy((p + q) / 2) - (entropy(p) + entropy(q)) / 2)
    assert measures.jsd(a / 9 + 0.4, a / 9 - 0.4) == pytest.approx(1)


def test_the_frechet_distance():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(40, 6)), random.normal(1, 1, (30, 6)) @ random.normal(size=(6, 6))
    first, second = np.cov(a.T), np.cov(b.T)
    spread = np.trace(first + second - 2 * sqrtm(first @ second).real)
    assert measures.frechet(a, b) == pytest.approx(((a.mean(0) - b.mean(0)) ** 2).sum() + spread)


def test_the_features_end_in_pointnets_logits(pointnet):
    features = measures.pointnet_features(clouds(3, 64, 0))
    assert features.shape == (3, 1024 + 512 + 256 + 40)
    np.testing.assert_allclose(features[:, -40:], pointnet(clouds(3, 64, 0)), atol=1e-5)
