import pytest
import torch

import pointprobe as pp


def by_height(points):
    """Class 1 above z = 0 and class 0 below. It never gives class 2."""
    z = points[..., 2]
    return torch.stack([-10 * z, 10 * z, 0 * z - 5], dim=2)


@pytest.fixture(scope="session")
def halves():
    return pp.adapt(by_height)


@pytest.fixture(scope="session")
def columns():
    """Three clouds with 20 points in each half, at heights of ±0.01, ±0.03 and so on."""
    points = torch.rand(3, 40, 3, generator=torch.Generator().manual_seed(0)) - 0.5
    points[..., 2] = torch.linspace(-0.39, 0.39, 40)
    labels, names = (points[..., 2] > 0).long(), ("low", "high", "other")
    return pp.Dataset(points, point_labels=labels, point_class_names=names)


@pytest.fixture(scope="session")
def parts():
    """Chairs and tables, whose parts are their lower and upper halves."""
    data = pp.load_data("shapes", "train", 8, points=64, classes=["chair", "table"])
    kinds = (data.labels == data.class_names.index("table")).long()
    return pp.Dataset(
        data.points,
        kinds,
        class_names=("chair", "table"),
        point_labels=2 * kinds[:, None] + (data.points[..., 2] > 0),
        point_class_names=("chair/legs", "chair/back", "table/legs", "table/top"),
    )
