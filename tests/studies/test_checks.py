"""A broken set-up is named, and the advice given mends it."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import pointprobe as pp
from pointprobe.models.weights import build
from pointprobe.pipeline.experiment import Observer


@pytest.fixture(scope="module")
def data():
    return pp.load_data("shapes", limit=20, points=256)


def clean_accuracy(model, data, **settings):
    report = pp.evaluate(model, data, attacks=["noise"], **settings)
    return report.summary["clean_accuracy"].item(), " ".join(report.doubts)


def test_a_sound_set_up_raises_no_doubt(pointnet, data):
    assert clean_accuracy(pointnet, data)[1] == ""


def test_a_y_up_model_is_recognised(pointnet, data):
    def y_up(points):
        return pointnet(points[..., [0, 2, 1]] * torch.tensor([1, -1, 1]))

    with pytest.raises(pp.InputError, match="--model-up y"):
        clean_accuracy(y_up, data)
    assert "--model-up y" in clean_accuracy(y_up, data, check=False)[1]
    assert clean_accuracy(pp.adapt(y_up, up="y"), data) == clean_accuracy(pointnet, data)


def test_a_model_in_the_datas_own_units_is_recognised(pointnet, data, tmp_path):
    import numpy as np

    np.savez(tmp_path / "mm.npz", points=data.points * 500 + 2000, labels=data.labels)

    def in_millimetres(points):
        return pointnet((points - 2000) / 500)

    with pytest.raises(pp.InputError, match="--normalisation original"):
        clean_accuracy(in_millimetres, tmp_path / "mm.npz")
    mended = pp.adapt(in_millimetres, normalisation="original")
    assert clean_accuracy(mended, tmp_path / "mm.npz") == clean_accuracy(pointnet, data)


def test_a_model_that_swallows_the_wrong_layout_is_recognised(pointnet, data):
    with pytest.raises(pp.InputError, match="--layout bcn"):
        clean_accuracy(lambda points: pointnet(points.reshape(len(points), 3, -1).mT), data)


def test_another_class_order_is_recognised(pointnet, data):
    def reversed_model(points):
        return pointnet(points).flip(1)

    with pytest.raises(pp.InputError, match="another order"):
        clean_accuracy(reversed_model, data)
    mended = pp.adapt(reversed_model, class_names=data.class_names[::-1])
    assert clean_accuracy(mended, data) == clean_accuracy(pointnet, data)


def test_untrained_weights_are_named(data):
    assert "Were its weights loaded?" in clean_accuracy(build("pointnet", 40), data)[1]


def test_a_random_model_is_named_and_still_seeded(pointnet, data):
    def jittery(points):
        return pointnet(points + 0.02 * torch.randn_like(points))

    assert "random even in eval mode" in clean_accuracy(jittery, data)[1]
    runs = [pp.evaluate(jittery, data.select(slice(4)), attacks=["3d-adv,steps=3"]) for _ in "ab"]
    assert runs[0].clouds.equals(runs[1].clouds)


def test_a_module_in_train_mode_inside_a_function_is_handled(pointnet, data):
    hidden = nn.Sequential(pp.load_model("pointnet"), nn.BatchNorm1d(40), nn.Dropout()).train()
    assert clean_accuracy(lambda points: hidden(points), data) == clean_accuracy(pointnet, data)
    assert hidden.training
    assert not hidden[1].running_mean.any()


def test_a_model_that_mixes_its_batch_is_refused(pointnet, data):
    def mixing(points):
        return pointnet(points) - 2 * (pointnet(points) - pointnet(points).mean(dim=0))

    with pytest.raises(pp.InputError, match="alone and in a batch"):
        clean_accuracy(mixing, data)


def test_an_autoencoder_that_does_not_suit_the_data_is_a_doubt(data):
    blobs = replace(data.select(slice(4)), points=torch.rand(4, 256, 3) * 2 - 1, labels=None)
    report = pp.evaluate("pointnet", blobs, attacks=["advpc,steps=1"])
    assert "pointprobe train autoencoder" in report.doubts[0]


@pytest.mark.parametrize("limit", [4, 6])
def test_a_wrong_axis_is_found_from_four_clouds_and_leads_the_message(limit, pointnet):
    def y_up(points):
        return pointnet(points[..., [0, 2, 1]] * torch.tensor([1, -1, 1]))

    told = []
    with pytest.raises(pp.InputError, match=r"^y_up needs --model-up y"):
        pp.evaluate(y_up, pp.load_data("shapes", limit=limit), observer=Observer(note=told.append))
    assert "trying another up" in told[0]


def test_a_normalisation_that_helps_a_little_is_a_hint():
    """By the centroid, the class is clear in all 20. By the box, only in 15."""
    points = torch.zeros(20, 10, 3)
    points[:, :, 0] = torch.tensor([-0.9, 0.9, 0.1, *[0] * 7])
    points[:5, 3:, 1], points[:, 0, 1], points[:, 1, 1] = 0.4, 0.4, -0.4

    def centred(x):
        off = x.mean(dim=1).norm(dim=1)
        return torch.stack([0.1 - off, off - 0.1], dim=1)

    accuracy, doubts = clean_accuracy(centred, pp.Dataset(points[2:], [0] * 18).select(slice(14)))
    assert accuracy == 11 / 14 and "may need --normalisation centroid" in doubts


def test_pytorch_geometrics_scaling_is_a_normalisation():
    cloud = torch.tensor([[[0.0, 0, 0], [0.3, 0.1, 0], [0.3, 0.2, 0.3]]])
    last = pp.adapt(lambda x: x[:, -1], normalisation="cube-centroid", output="logits")
    assert last.verdict_logits(cloud, pp.Dataset(cloud))[0].tolist() == pytest.approx([0.5, 0.5, 1])
