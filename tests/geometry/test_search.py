import contextlib

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from pointprobe import geometry as g


@pytest.fixture(autouse=True, params=[contextlib.nullcontext, g.plain_definitions])
def both_forms(request):
    with request.param():
        yield


@pytest.mark.parametrize(
    ("size", "channels", "k"), [(1, 3, 4), (20, 3, 20), (65, 7, 3), (700, 64, 20), (500, 3, 90)]
)
def test_knn_finds_the_distances_that_scipy_does(size, channels, k):
    x = torch.randn(2, size, channels) + 50
    found = (g.gather(x, g.knn(x, k)) - x[:, :, None]).norm(dim=3)
    for cloud, distances in zip(x, found, strict=True):
        expected = np.sort(cdist(cloud, cloud), axis=1)[:, :k]
        np.testing.assert_allclose(distances, expected, atol=1e-4)


def test_knn_lists_distinct_points_among_duplicates():
    index = g.knn(torch.randn(1, 3, 3).repeat(1, 50, 1), 20)[0]
    assert all(len(set(row)) == 20 for row in index.tolist())
    assert (index % 3 == torch.arange(150)[:, None] % 3).all()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("poison", [torch.nan, torch.inf, 1e30])
def test_indices_stay_in_range_on_broken_input(poison):
    x = torch.randn(2, 70, 3)
    x[0, 5], x[1] = poison, poison
    for index in (g.knn(x, 9), g.nearest_point(x, x), g.farthest_points(x, 70)):
        assert 0 <= index.min() <= index.max() < 70


@pytest.mark.parametrize(("queries", "points"), [(1, 1), (130, 7), (333, 1000)])
def test_nearest_point_agrees_with_a_kd_tree(queries, points):
    a, b = torch.randn(2, queries, 3), torch.randn(2, points, 3)
    expected = [cKDTree(cloud).query(query)[1] for query, cloud in zip(a, b, strict=True)]
    np.testing.assert_array_equal(g.nearest_point(a, b), expected)


@pytest.mark.parametrize("size", [5, 64, 201])
def test_each_farthest_point_is_farthest_from_those_before(size):
    x = torch.randn(2, size, 3)
    for cloud, order in zip(x, g.farthest_points(x, 40).tolist(), strict=True):
        expected = [0]
        while len(expected) < min(size, 40):
            expected.append(cdist(cloud, cloud[expected]).min(axis=1).argmax())
        assert order == expected


def test_sampling_never_repeats_a_duplicate():
    assert g.farthest_points(torch.ones(1, 9, 3), 9).tolist() == [list(range(9))]


@pytest.mark.parametrize(("size", "k"), [(10, 32), (300, 8), (300, 100)])
def test_a_ball_holds_the_lowest_indices_inside_it(size, k):
    x, centres = torch.randn(1, size, 3), torch.randn(1, 50, 3)
    inside = cKDTree(x[0]).query_ball_point(centres[0], 0.9, return_sorted=True)
    expected = [(ball + [-1] * k)[: min(k, size)] for ball in inside]
    assert g.ball_query(x, centres, 0.9, k)[0].tolist() == expected


def test_a_ball_includes_its_boundary():
    x = torch.tensor([[[0.75, 0, 0], [0.5, 0, 0]]])
    assert g.ball_query(x, torch.zeros(1, 1, 3), 0.5, 2).tolist() == [[[1, -1]]]


def test_mismatched_batches_are_refused():
    with pytest.raises(ValueError, match="expected batches"):
        g.nearest_point(torch.zeros(2, 5, 3), torch.zeros(1, 5, 3))
