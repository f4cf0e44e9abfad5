from collections import Counter
from itertools import permutations

import pytest
import torch
from scipy.spatial import cKDTree

from pointprobe import InputError
from pointprobe import geometry as g
from pointprobe.attacks.core.judge import distances

A = torch.tensor([[[0.0, 0, 0], [1, 0, 0]]])
B = torch.tensor([[[0.0, 3, 4], [1, 0, 2]]])
DISTANCES = [g.l2, g.linf, g.point_l2, g.chamfer_one_way, g.chamfer, g.hausdorff, g.emd]


@pytest.mark.parametrize(
    ("distance", "expected"),
    [
        (g.l2, 29**0.5),
        (g.linf, 4),
        (g.point_l2, 5),
        (g.chamfer_one_way, (5 + 4) / 2),
        (g.chamfer, (5 + 4) / 2 + (25 + 4) / 2),
        (g.hausdorff, 5),
        (g.emd, (5 + 2) / 2),
    ],
)
def test_values_worked_out_on_paper(distance, expected):
    assert distance(A, B).item() == pytest.approx(expected)


@pytest.mark.parametrize("sizes", [(1, 1), (70, 1), (3, 500), (333, 700)])
@pytest.mark.parametrize("shift", [0, 5, -5])
@pytest.mark.parametrize("rounding", [0, 3])
def test_set_distances_are_a_kd_trees_with_and_without_gradients(sizes, shift, rounding):
    a, b = (torch.randn(2, size, 3).round(decimals=rounding) for size in sizes)
    a += shift
    gaps = torch.stack([torch.tensor(cKDTree(y).query(x)[0]) for x, y in zip(a, b, strict=True)])
    gaps = gaps.float().square()
    for given in (a, a.clone().requires_grad_()):
        torch.testing.assert_close(g.chamfer_one_way(given, b).detach(), gaps.mean(dim=1))
        torch.testing.assert_close(g.hausdorff(given, b).detach(), gaps.amax(dim=1))


@pytest.mark.parametrize("decimals", [0, 1, 6])
@pytest.mark.parametrize("kept", [0, 20, 60])
def test_changed_points_are_those_of_two_multisets(decimals, kept):
    a, b = (torch.randn(size, 3).round(decimals=decimals) for size in (60, 70))
    b[-60:][:kept] = a[:kept]
    first, second = (Counter(map(tuple, x.tolist())) for x in (a, b))
    assert g.changed_points(a[None], b[None]) == (first - second).total() + (second - first).total()


@pytest.mark.parametrize("shape", [(1, 5, 3), (3, 5, 3), (2, 0, 3), (2, 5, 4), (5, 3)])
@pytest.mark.parametrize("distance", [g.chamfer_one_way, g.hausdorff])
def test_set_distances_refuse_batches_that_do_not_pair_up(distance, shape):
    with pytest.raises(ValueError, match="expected batches"):
        distance(torch.rand(2, 5, 3), torch.rand(shape))


def test_a_result_reports_those_values():
    reported = distances(B, A)
    assert (reported["chamfer"].item(), reported["hausdorff"].item()) == (19, 5)


def test_emd_is_the_best_of_all_matchings():
    a, b = torch.randn(2, 3, 6, 3)
    costs = [(a - b[:, list(order)]).norm(dim=2).mean(1) for order in permutations(range(6))]
    torch.testing.assert_close(g.emd(a, b), torch.stack(costs).amin(0))


def test_emd_refuses_unequal_clouds():
    with pytest.raises(InputError, match="equal size"):
        g.emd(A, torch.zeros(1, 3, 3))


@pytest.mark.parametrize("distance", DISTANCES)
def test_the_gradient_is_zero_at_zero_distance(distance):
    clean = torch.randn(2, 30, 3)
    points = clean.clone().requires_grad_()
    distance(points, clean).sum().backward()
    assert torch.equal(points.grad, torch.zeros_like(clean))


@pytest.mark.parametrize("distance", DISTANCES)
def test_gradients_match_finite_differences(distance):
    a, b = torch.randn(2, 2, 7, 3, dtype=torch.float64)
    assert torch.autograd.gradcheck(distance, (a.requires_grad_(), b.requires_grad_()))


def test_a_tiny_shift_far_from_the_origin_is_measured():
    clean = torch.rand(1, 50, 3).mul(64).round() + 100
    assert g.chamfer_one_way(clean + 2**-10, clean).item() == 3 * 2**-20


def test_normals_of_a_sphere_point_outwards():
    sphere = torch.nn.functional.normalize(torch.randn(1, 2000, 3), dim=2)
    assert (g.estimate_normals(sphere) * sphere).sum(2).min() > 0.98


@pytest.mark.parametrize(("size", "k"), [(1, 2), (3, 5), (64, 2), (65, 1), (700, 2), (700, 70)])
@pytest.mark.parametrize("shape", ["ball", "plane", "repeats"])
def test_neighbour_distances_are_a_kd_trees_with_and_without_gradients(size, k, shape):
    points = torch.randn(2, size, 3)
    points = {
        "ball": points,
        "plane": points * torch.tensor([0, 1, 1]) + 2,
        "repeats": points.round(),
    }[shape]
    wanted = range(2, min(k + 1, size) + 1)
    for found in (points, points.clone().requires_grad_()):
        for cloud, gaps in zip(points, g.neighbour_distances(found, k).detach(), strict=True):
            expected = cKDTree(cloud).query(cloud, wanted)[0] if size > 1 else [[]]
            torch.testing.assert_close(gaps, torch.tensor(expected).float(), atol=1e-4, rtol=0)
