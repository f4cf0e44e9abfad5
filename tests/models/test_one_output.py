"""A classifier with one output is a model of two classes."""

import pytest
import torch

import pointprobe as pp


def tallness(points):
    return 4 * (points[..., 2].amax(dim=1) - points[..., 2].amin(dim=1) - 1)


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (tallness, "logit"),
        (lambda x: tallness(x)[:, None], "logit"),
        (lambda x: tallness(x)[:, None].sigmoid(), "probability"),
        (lambda x: {"name": "tall", "pred": tallness(x).sigmoid().squeeze()}, "probability"),
    ],
)
def test_the_output_scores_the_second_class(model, kind):
    points = torch.tensor([[[0, 0, 0], [0, 0, 0.75]], [[0, 0, 0], [0, 0, 1.5]]], requires_grad=True)
    classifier = pp.adapt(model)
    assert f"read as the {kind} of" in classifier.notes[0]
    assert classifier.predict(points, pp.Dataset(points.detach())).tolist() == [0, 1]
    margins = classifier(points).diff(dim=1)[:, 0]
    assert margins.tolist() == pytest.approx([-1, 2], abs=1e-5)
    slopes = torch.autograd.grad(margins.sum(), points)[0][:, 1, 2]
    assert slopes.tolist() == pytest.approx([4, 4], abs=1e-4)


def test_a_small_logit_is_not_taken_for_a_probability():
    assert pp.adapt(lambda x: 0.5 + tallness(x) / 100).interface.output == "logits"


def test_scores_for_several_classes_come_first():
    assert pp.adapt(lambda x: (tallness(x), x[:, 0])).interface.output_key == 1
