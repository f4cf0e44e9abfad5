"""The test of realism, and the two frames."""

import pytest
import torch

import pointprobe as pp
from pointprobe.data.frames import turned
from pointprobe.studies.generative.facing import Facing
from pointprobe.studies.generative.realism import MOST_EXAMPLES, ShapeTest, thickness


def shares_passed(train, test, name):
    """Of the class's test clouds, of those with noise, and of the other classes'."""
    label, random = train.class_names.index(name), torch.Generator().manual_seed(1)
    others = train.points[train.labels != label]
    others = others[torch.randperm(len(others), generator=random)[:MOST_EXAMPLES]]
    passes = ShapeTest.calibrated(train.points[train.labels == label], others, 1024)
    own = test.points[test.labels == label]
    sets = own, own + 0.1 * torch.randn(own.shape, generator=random)
    return [passes(x).double().mean() for x in (*sets, test.points[test.labels != label])]


def test_it_passes_a_class_and_rejects_noise_and_other_classes():
    classes = ["chair", "table", "toilet"]
    train, test = (
        pp.load_data("shapes", split, 90, classes=classes) for split in ("train", "test")
    )
    own, noisy, others = shares_passed(train, test, "chair")
    assert own >= 0.8 and noisy == 0 and others <= 0.05


def test_it_meets_its_targets_on_modelnet(real_data):
    train, test = (pp.load_data(real_data / "modelnet40", split) for split in ("train", "test"))
    for name in ("airplane", "car", "chair", "table"):
        own, noisy, others = shares_passed(train, test, name)
        assert own >= 0.9 and noisy <= 0.05 and others <= 0.05, name


def test_a_sheet_is_as_thick_as_its_noise():
    sheet = torch.cat([4 * torch.rand(1, 500, 2), 0.02 * torch.randn(1, 500, 1)], dim=2)
    assert thickness(sheet, 500).item() == pytest.approx(0.02 * (13 / 16) ** 0.5, rel=0.15)


def test_turned_data_is_noticed_and_turned_back():
    gan = pp.load_model("advgcgan-plus")
    chair = gan.card.class_names.index("chair")
    aligned = gan.sample(torch.full((12,), chair), seed=5)
    assert not Facing.between(gan, chair, aligned).turns
    facing = Facing.between(gan, chair, turned(aligned))
    moved = facing.outward(aligned, 0)
    assert (moved - aligned).norm(dim=2).mean() > 0.3
    assert (facing.inward(moved) - aligned).norm(dim=2).mean(dim=1).max() < 0.15


def test_a_few_clouds_that_lie_askew_do_not_make_the_data_turned():
    gan = pp.load_model("advgcgan-plus")
    airplane = gan.card.class_names.index("airplane")
    clouds = gan.sample(torch.full((40,), airplane), seed=5)
    clouds[:4] = clouds[:4, :, [1, 0, 2]]
    assert not Facing.between(gan, airplane, clouds).turns
