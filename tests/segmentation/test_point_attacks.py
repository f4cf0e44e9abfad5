import pytest
import torch
import torch.nn.functional as F

import pointprobe as pp
from pointprobe import geometry
from pointprobe.attacks import ATTACKS, PGD, Hide, LowerIoU
from pointprobe.attacks.registry import parse_attack
from pointprobe.models.weights import build

WEIGHTS = torch.randn(3, 5, generator=torch.Generator().manual_seed(0))
BIASES = torch.randn(19, 5, generator=torch.Generator().manual_seed(1))
SERVING = ["standard", "pgd", "3d-adv", "advpc-plus", "ifgm", "fgsm", "mi-fgm", "apgd"]


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x @ WEIGHTS,
        lambda x: (x.mT @ WEIGHTS).mT.softmax(dim=1),
        lambda x: (x @ WEIGHTS, torch.zeros(len(x), 1024, 1)),
        lambda x: {"features": x.repeat(1, 1, 20), "logits": x @ WEIGHTS},
        lambda pos, batch: pos @ WEIGHTS,
    ],
)
def test_the_probe_finds_scores_for_each_point(model):
    points, found = torch.rand(2, 30, 3), pp.adapt(model, probe_points=32)
    assert torch.allclose(found(points).softmax(2), (points @ WEIGHTS).softmax(2), atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        lambda x, one_hot: x @ WEIGHTS + (one_hot @ BIASES)[:, None],
        lambda x, number: x @ WEIGHTS + F.embedding(number, BIASES).view(len(x), 1, 5),
    ],
)
def test_the_probe_finds_how_the_category_is_given(model):
    points, categories = torch.rand(2, 30, 3), torch.tensor([18, 3])
    found = pp.adapt(model, probe_points=32)(points, categories)
    assert torch.allclose(found, points @ WEIGHTS + BIASES[categories][:, None])


def test_the_probe_tells_segmenters_from_classifiers():
    def probed(model):
        return pp.adapt(model, probe_points=32)

    assert probed(lambda x: x @ WEIGHTS[:, 0])(torch.rand(2, 30, 3)).shape == (2, 30, 2)
    assert probed(lambda x: x @ torch.ones(4, 5)).interface.channels == 4
    assert not probed(lambda x: (x, x.mean(dim=1) @ WEIGHTS)).segments
    assert not probed(lambda x: x.mean(dim=1) @ torch.ones(3, 32)).segments


def test_the_iou_of_a_shape_is_over_the_parts_of_its_category():
    labels, predictions = torch.tensor([[0, 0, 0, 1, -1]]), torch.tensor([[0, 0, 1, 1, 2]])
    parts = torch.tensor([[True, True, True, False]])
    assert LowerIoU(labels).score(predictions).item() == pytest.approx((2 / 3 + 1 / 2) / 2)
    found = LowerIoU(labels, parts).score(predictions).item()
    assert found == pytest.approx((2 / 3 + 1 / 2 + 1) / 3)


@pytest.mark.parametrize("name", SERVING)
def test_attacks_flip_every_point_within_reach(name, halves, columns):
    result = parse_attack(name)(halves, columns.points, columns.point_labels, budget=pp.Linf(0.1))
    is_wrong = result.predictions != columns.point_labels
    assert torch.equal(is_wrong, columns.points[..., 2].abs() < 0.1)
    assert result.distances["linf"].max() <= 0.1


def test_other_attacks_are_refused_by_name(halves, columns):
    for name in ATTACKS.keys() - {*SERVING, "noise", "random-search"}:
        with pytest.raises(pp.InputError, match=f"{name} does not apply to a segmenter"):
            ATTACKS[name].model_construct().on_points()
    with pytest.raises(pp.InputError, match="points=5 does not apply"):
        pp.evaluate(halves, columns, budgets=["points=5"])


@pytest.mark.parametrize("name", [*SERVING[:4], "noise", "random-search,queries=9"])
def test_only_the_hidden_class_moves(name, halves, columns):
    goal, is_high = Hide(columns.point_labels, 1, confine=True), columns.point_labels == 1
    result = parse_attack(name)(halves, columns.points, goal, budget=pp.L2(1.2))
    assert torch.equal((result.points != columns.points).any(dim=2) & ~is_high, is_high & False)
    if name in SERVING:  # Those of the 20 that are nearest the plane can all cross it.
        assert (result.predictions[is_high] == 0).sum() >= 3 * 10


def test_a_target_must_be_reached(halves, columns):
    for target, is_met in ((0, True), (2, False)):
        goal = Hide(columns.point_labels, 1, target)
        result = PGD()(halves, columns.points, goal, budget=pp.Linf(0.5))
        assert result.success.tolist() == [is_met] * 3


def test_clouds_of_any_sizes_are_attacked_as_if_alone(halves, columns):
    clouds = [columns.points[0], columns.points[1, 10:]]
    labels = [columns.point_labels[0], columns.point_labels[1, 10:]]
    together = pp.attacks.IFGM()(halves, clouds, labels, budget=pp.L2(0.2))
    alone = pp.attacks.IFGM()(halves, clouds[1:], labels[1:], budget=pp.L2(0.2))
    assert torch.allclose(together.points[1], alone.points[0], atol=1e-3)


@pytest.mark.parametrize("name", pp.defenses.DEFENSES)
def test_every_point_gets_a_prediction_behind_a_defence(name, halves, columns):
    defended = halves.behind(pp.load_defense(name))
    assert defended.predict(columns.points, columns).shape == (3, 40)


def test_a_dropped_point_takes_its_nearest_neighbours_prediction(halves):
    points = torch.tensor([[[0, 0, 0.1], [0.9, 0, -0.1], [1, 0, 0.1], [0.1, 0, -0.1]]])
    defended = halves.behind(pp.load_defense(lambda cloud: cloud[:, [1, 0]]))
    assert defended(points).argmax(dim=2).tolist() == [[1, 0, 0, 1]]


def test_a_checkpoint_in_the_usual_layout_loads(tmp_path):
    network = build("pointnet2-seg", 50, categories=16, normals=True)
    shapes = {name: list(value.shape) for name, value in network.state_dict().items()}
    assert shapes["sa1.mlp_convs.0.weight"] == [64, 9, 1, 1]
    assert shapes["fp1.mlp_convs.0.weight"] == [128, 153, 1]
    torch.save({"model_state_dict": network.state_dict()}, tmp_path / "best_model.pth")
    interface = pp.load_model(tmp_path / "best_model.pth").interface
    assert (interface.channels, interface.categories, interface.up) == (6, 16, "y")


def test_the_tree_for_large_clouds_finds_the_same_points(monkeypatch):
    a, b = torch.rand(2, 2, 200, 3)
    expected = geometry.nearest_point(a, b), geometry.knn(a, 4, b)
    monkeypatch.setattr("pointprobe.geometry.search._MOST_PAIRS", 0)
    assert all(map(torch.equal, expected, (geometry.nearest_point(a, b), geometry.knn(a, 4, b))))
