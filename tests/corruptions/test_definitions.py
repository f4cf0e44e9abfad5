"""Each corruption against its benchmark's definition."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import pointprobe as pp
from pointprobe.corruptions.views import visible


@pytest.fixture
def ball():
    """1,024 points of the unit sphere."""
    return torch.nn.functional.normalize(torch.randn(1024, 3, dtype=torch.float64), dim=1).numpy()


def versions(cloud, name, severity, count=1):
    return pp.corrupt(torch.tensor(cloud).expand(count, -1, -1), name, severity).numpy()


def affine(before, after):
    """The best matrix for rows, and what it leaves unexplained."""
    design = np.column_stack([before, np.ones(len(before))])
    fit = np.linalg.lstsq(design, after, rcond=None)[0]
    return fit[:3], after - design @ fit


@pytest.mark.parametrize(
    ("name", "sizes"),
    {
        "drop-global": [768, 640, 512, 384, 256],
        "drop-local": [924, 824, 724, 624, 524],
        "add-global": [1034, 1044, 1054, 1064, 1074],
        "add-local": [1124, 1224, 1324, 1424, 1524],
        "upsampling": [1228, 1280, 1365, 1536, 2048],
        "background": [1046, 1049, 1053, 1058, 1075],
        "cutout": [964, 934, 874, 814, 724],
        "density-decrease": [949, 874, 799, 724, 649],
        "density-increase": [1024] * 5,
        "occlusion": [1024] * 5,
        "lidar": [768] * 5,
    }.items(),
)
def test_the_numbers_of_points(name, sizes, ball):
    assert [versions(ball, name, severity).shape[1] for severity in range(1, 6)] == sizes


def test_the_starred_corruptions_fill_the_cube(ball):
    starred = "uniform impulse upsampling background rotation shear free-form rbf inverse-rbf"
    for name in [*starred.split(), "occlusion"]:
        (found,) = versions(0.5 * ball, name, 2)
        assert np.allclose(found.min(axis=0), -found.max(axis=0)) and np.isclose(found.max(), 1)


def test_noise_has_its_size(ball):
    assert (versions(ball, "jitter", 4) - ball).std() == pytest.approx(0.04, rel=0.05)
    assert (versions(ball / 2, "gaussian", 2) - ball / 2).std() == pytest.approx(0.015, rel=0.05)
    assert versions(ball, "gaussian", 5).max() == 1 < versions(ball, "jitter", 5).max()
    matrix, rest = affine(ball, versions(ball, "uniform", 3)[0])
    assert rest.std() / matrix[0, 0] == pytest.approx(0.03 / 3**0.5, rel=0.05)
    matrix, rest = affine(ball, versions(ball, "impulse", 3)[0])
    moves = np.abs(rest / matrix[0, 0]).round(1).tolist()
    assert (moves.count([0.1] * 3), moves.count([0] * 3)) == (51, 973)


def test_scale_stretches_the_axes_and_fits_the_sphere(ball):
    found = versions(ball, "scale", 5, 100)
    assert np.allclose(found.mean(axis=1), 0)
    assert np.allclose(np.linalg.norm(found, axis=2).max(axis=1), 1)
    factors = found.std(axis=1) / ball.std(axis=0)
    assert 3 < (factors.max(axis=1) / factors.min(axis=1)).max() <= 4


@pytest.mark.parametrize(
    ("name", "axes", "least", "most"), [("rotate", "zyx", 0, 30), ("rotation", "xyz", 12.5, 17.5)]
)
def test_turns_have_their_angles_about_the_y_up_axes(name, axes, least, most, ball):
    def y_up(points):
        return points[:, [0, 2, 1]] * [1, 1, -1]

    matrices = [affine(y_up(ball), y_up(own))[0].T for own in versions(ball, name, 5, 50)]
    turns = Rotation.from_matrix([matrix / np.linalg.det(matrix) ** (1 / 3) for matrix in matrices])
    angles = turns.as_euler(axes, degrees=True)
    assert least <= np.abs(angles).min() < least + 1
    assert most - 2 < angles.max() <= most and -most <= angles.min() < 2 - most


def test_shear_leaves_the_heights(ball):
    matrix, rest = affine(ball, versions(ball, "shear", 4)[0])
    expected = [[1, 0.2, 0], [0.2, 1, 0], [0.2, 0.2, 1]]
    assert np.allclose(rest, 0) and np.allclose(matrix[:2, 2], 0)
    assert np.allclose(np.abs(matrix / matrix[2, 2]), expected, atol=0.05)


@pytest.mark.parametrize("name", ["rbf", "inverse-rbf"])
def test_radial_functions_move_each_node_by_the_distance(name):
    nodes = np.stack(np.meshgrid(*[np.linspace(-1, 1, 5)] * 3), axis=-1).reshape(-1, 3)
    matrix, rest = affine(nodes, versions(nodes, name, 4)[0])
    lengths = np.linalg.norm(rest, axis=1) / np.diag(matrix).mean()
    assert lengths.mean() == pytest.approx(0.1, rel=0.05) and lengths.std() < 0.02


def test_free_form_is_a_quartic_along_each_axis():
    line = np.linspace([-1, 0.2, 0.3], [1, 0.2, 0.3], 12)
    (found,) = versions(line, "free-form", 5)
    assert np.allclose(np.diff(found, 5, axis=0), 0) and not np.allclose(np.diff(found, 4, 0), 0)


def test_added_points_lie_in_the_ball_and_take_the_nearest_features(ball):
    radii = np.linalg.norm(versions(ball, "add-global", 5, 20)[:, 1024:], axis=2)
    assert radii.max() <= 1 and (radii < 0.5 ** (1 / 3)).mean() == pytest.approx(0.5, abs=0.05)
    data = pp.Dataset(torch.tensor(ball)[None], features=torch.arange(1024.0).view(1, -1, 1))
    found = pp.corrupt(data, "add-local", 5)
    assert found.points.norm(dim=2).max() <= 1 + 1e-9
    assert found.features.flatten().tolist() == cdist(found.points[0], ball).argmin(1).tolist()


def test_a_moved_point_keeps_its_own_features(ball):
    data = pp.Dataset(torch.tensor(ball)[None], features=torch.arange(1024.0).view(1, -1, 1))
    assert torch.equal(pp.corrupt(data, "rotate", 5).features, data.features)
    assert torch.equal(pp.corrupt(data, "background", 5).features[:, :1024], data.features)


@pytest.mark.parametrize(("name", "most"), [("drop-local", 7), ("cutout", 2)])
def test_holes_are_few_patches(name, most):
    line = np.linspace([-1, 0, 0], [1, 0, 0], 1024)
    gaps = (np.diff(versions(line, name, 1, 40)[..., 0]) > 0.003).sum(axis=1)
    assert gaps.max() == most


def test_density_changes_in_one_patch():
    line = np.linspace([-1, 0, 0], [1, 0, 0], 1024)
    lost = np.setdiff1d(line[:, 0], versions(line, "density-decrease", 1)[0, :, 0])
    assert 90 < np.ptp(lost) * 1023 / 2 < 100
    patch = np.unique(versions(line, "density-increase", 1)[0, :100, 0])
    assert len(patch) == 100 and np.ptp(patch) * 1023 / 2 == pytest.approx(50, abs=3)


def test_only_the_near_side_of_a_sphere_is_visible(ball):
    is_seen = np.isin(np.arange(1024), visible(ball, np.array([3.0, 0, 0])))
    # The horizon is at x = 1/3.
    assert is_seen[ball[:, 0] > 0.4].all() and not is_seen[ball[:, 0] < 0].any()


def test_the_five_views_look_from_above_and_from_all_round(ball):
    data = pp.Dataset(torch.tensor(ball)[None], features=torch.tensor(ball)[None])
    for severity in range(1, 6):
        x, y, z = pp.corrupt(data, "occlusion", severity).features[0].mean(dim=0).tolist()
        assert 25 < np.degrees(np.arctan2(z, np.hypot(x, y))) < 65
        assert np.cos(np.arctan2(y, x) - np.radians(72 * severity)) > np.cos(np.radians(45))


def test_scan_lines_are_level_and_a_degree_apart():
    pole = np.linspace([0, 0, -1], [0, 0, 1], 1024)
    x, y, z = versions(pole, "lidar", 1)[0].T
    assert np.hypot(x, y).max() < 0.02
    ahead, above = 5 * np.cos(np.radians(22.5)), 5 * np.sin(np.radians(22.5))
    pitches = np.sort(np.degrees(np.arctan2(z - above, ahead)))
    lines = np.split(pitches, np.flatnonzero(np.diff(pitches) > 0.5) + 1)
    # The pole spans 21 degrees from there.
    assert len(lines) == 21 and max(map(np.ptp, lines)) < 0.15
    assert np.allclose(np.diff([line.mean() for line in lines]), 1, atol=0.05)
