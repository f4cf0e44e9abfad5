import pytest
import torch
from safetensors.torch import load_file

import pointprobe as pp
from pointprobe.models.weights import BUNDLED, bundled_names
from pointprobe.training.loop import measure
from pointprobe.training.recipes import RECIPES
from pointprobe.training.splits import with_trained_classes

GENERATORS = {"advgcgan": 2019, "advgcgan-plus": 5078}
SLOW = ("pointnet2-msg", "pct", "dgcnn", "dgcnn-robust")
BUNDLED_CLASSIFIERS = [
    name for name in bundled_names() if name.startswith(("pointnet", "dgcnn", "pct", "robust"))
]


@pytest.mark.parametrize("name", bundled_names())
def test_weights_are_half_precision_frozen_and_carded(name):
    model = pp.load_model(name)
    stored = load_file(BUNDLED / f"{name}.safetensors").values()
    assert {tensor.dtype for tensor in stored} - {torch.int64} == {torch.float16}
    assert not any(module.training for module in model.modules())
    assert not any(weight.requires_grad for weight in model.parameters())
    assert f"{GENERATORS.get(name, 9443)} training clouds" in model.card.data
    assert "academic research" in model.card.data_licence


@pytest.mark.parametrize("name", BUNDLED_CLASSIFIERS)
def test_classifiers_know_the_built_in_shapes(name):
    data = pp.load_data("shapes", limit=10)
    assert (pp.load_model(name)(data.points).argmax(1) == data.labels).double().mean() >= 0.8


@pytest.fixture(scope="module")
def validation(real_data):
    return pp.load_data(real_data / "modelnet40", "validation")


@pytest.mark.parametrize("name", bundled_names())
def test_a_card_tells_the_truth(name, real_data, validation):
    model, data = pp.load_model(name), validation
    if name in GENERATORS:
        data = pp.load_data(real_data / "modelnet40", "validation", classes=model.card.class_names)
        data = with_trained_classes({"train": data})["train"]
    tolerance = 0.006
    if name in SLOW:  # Every fifth cloud, and so 2.5 standard errors at an accuracy of 90%.
        data, tolerance = data.select(slice(None, None, 5)), 0.085
    with pp.geometry.low_precision():
        metric, value = measure(model, RECIPES[model.card.architecture], data, turn=False)
    assert value == pytest.approx(model.card.metrics[f"validation {metric}"], rel=tolerance)


def test_advpc_fools_dgcnn_on_real_clouds_where_its_noise_control_does_not(real_data):
    data = pp.load_data(real_data / "attack_set.h5", limit=2)
    row = pp.evaluate("dgcnn", data, attacks=["advpc"], budgets=["linf=0.18"]).summary.iloc[0]
    assert row["success"] == 1
    assert row["noise_success"] <= 0.5
