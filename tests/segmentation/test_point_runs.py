import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import pointprobe as pp
from pointprobe.pipeline import mious
from pointprobe.pipeline.guard import audit_shortfall, shortfall_of
from pointprobe.reporting.comparison import Comparison
from pointprobe.reporting.viewer import viewer_data


def test_the_class_miou_of_scenes_counts_all_clouds_together():
    cells = [{"a": [8, 10, 8], "b": [2, 2, 4]}, {"a": [1, 2, 1], "c": [0, 0, 1]}]
    rows = pd.DataFrame({"label": None, "iou": [0.65, 0.5], "overlaps": map(json.dumps, cells)})
    found = mious.mious(rows)
    assert found["miou"] == pytest.approx(0.575)
    assert found["class_miou"] == pytest.approx((9 / 12 + 2 / 4) / 2)


def test_the_class_miou_of_objects_is_over_their_categories():
    rows = pd.DataFrame({"label": ["a", "a", "b"], "iou": [0.2, 0.4, 0.9]})
    assert mious.mious(rows)["class_miou"] == pytest.approx(0.6)


def test_the_interval_is_that_of_a_mean():
    values = pd.Series(np.random.default_rng(0).normal(0.5, 0.1, 400))
    found, expected = mious.mean("x", values), 1.96 * values.sem()
    assert (found["x_high"] - found["x_low"]) / 2 == pytest.approx(expected, rel=0.1)


def test_a_run_is_counted_saved_resumed_and_scored(halves, columns, tmp_path):
    settings = {"attacks": ["standard"], "budgets": ["linf=0.1"], "out": tmp_path / "run"}
    report = pp.evaluate(halves, columns, **settings)
    (row,) = report.summary.to_dict("records")
    # Five points of each half cross over.
    assert (row["clean_miou"], row["miou"], row["class_miou"]) == pytest.approx((1, 0.6, 0.6))
    assert row["miou"] < row["noise_miou"] < 1
    assert shortfall_of(report, 0.59) is None
    assert "worst-case mIoU of by_height within linf=0.1 is 60.0%" in shortfall_of(report, 0.61)
    assert "has an mIoU of 100%" in str(report) and "accuracy" not in str(report).lower()

    again = pp.load_run(tmp_path / "run")
    pd.testing.assert_frame_equal(again.summary, report.summary, check_dtype=False)
    assert viewer_data(again) == viewer_data(report)
    assert json.loads((tmp_path / "run" / "run.json").read_text())["format_version"] == 5
    (file,) = (tmp_path / "run" / "clouds").iterdir()
    assert pp.score(file, [halves]).summary["miou"].tolist() == [row["miou"]]
    other = replace(columns, point_labels=columns.point_labels.roll(1, 1))
    with pytest.raises(pp.InputError, match="different study"):
        pp.evaluate(halves, other, **settings)


def test_a_goal_is_counted_on_its_class(halves, columns):
    settings = {"attacks": ["pgd"], "budgets": ["linf=0.1"], "hide": "high", "confine": True}
    report = pp.evaluate(halves, columns, **settings, target="low", defenses=["srs"])
    row = report.summary.iloc[0]
    assert (row["clean_left"], row["left"], row["miou"]) == pytest.approx((1, 0.75, 0.775))
    assert row["left"] < row["noise_left"]
    assert "25% of the points of high are taken for low" in " ".join(str(report).split())
    with pytest.raises(pp.InputError, match="targeted"):
        shortfall_of(report, 0.1)


def test_ignored_points_count_nowhere(halves, columns):
    labels = columns.point_labels.masked_fill(columns.points[..., 2].abs() < 0.1, -1)
    data = replace(columns, point_labels=labels)
    report = pp.evaluate(halves, data, attacks=["fgsm"], budgets=["linf=0.1"])
    assert report.summary["miou"].tolist() == [1]


def test_bare_scans_are_model_labelled_and_take_lengths(tmp_path, columns):
    def model(points):
        return points[..., 2:] * torch.tensor([-1.0, 1])

    for size, cloud in zip((40, 30), columns.points, strict=False):
        np.save(tmp_path / f"{size}.npy", 10 * cloud[20 - size // 2 : 20 + size // 2].numpy())
    own = pp.adapt(model, normalisation="original")
    report = pp.evaluate(own, tmp_path, attacks=["fgsm"], budgets=["linf=1m"])
    assert "model-labelled" in report.notes[0]
    assert report.clouds["iou"].tolist() == pytest.approx([10 / 20, 15 / 25])


def test_a_random_labeller_is_set_against_itself(columns):
    def model(points):
        return points[..., :2] + 9 * torch.randn(*points.shape[:2], 2)

    report = pp.evaluate(model, columns.without_point_labels(), attacks=["noise"])
    # Two fair coins agree on a third of the points that either gives a class.
    assert re.search(r"agrees with its labels to an mIoU of [234]\d%", report.doubts[-1])


def test_classes_are_matched_by_name(halves, columns):
    swapped = replace(columns, point_labels=1 - columns.point_labels, point_class_names=("b", "a"))
    named = pp.adapt(halves, class_names=["a", "b", "c"])
    assert pp.evaluate(named, swapped, attacks=["noise"]).summary["clean_miou"].tolist() == [1]
    with pytest.raises(pp.InputError, match="3 outputs but data has 2 classes"):
        pp.evaluate(halves, swapped, attacks=["noise"])


def test_a_wrong_up_axis_is_named(halves, columns):
    with pytest.raises(pp.InputError, match="needs --model-up z"):
        pp.evaluate(pp.adapt(halves, up="y"), columns, attacks=["noise"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "low"}, "need a class to --hide"),
        ({"hide": "other"}, "no point of these clouds belongs to other"),
        ({"hide": "hihg"}, "high"),
        ({"transfer": ["pointnet"]}, "pointnet labels whole clouds"),
        ({"attacks": ["advpc"]}, "advpc does not apply"),
    ],
)
def test_refusals(settings, message, halves, columns):
    with pytest.raises(pp.InputError, match=message):
        pp.evaluate(halves, columns, **settings)


def test_a_classifier_takes_no_notice_of_point_labels(parts):
    report = pp.evaluate("pointnet", parts, attacks=["noise"], check=False)
    assert report.manifest.data.sha256 == pp.Dataset(parts.points, parts.labels).digest()
    assert report.manifest.format_version == 4


def test_an_audit(halves, columns):
    report = pp.audit(halves, columns.select([0]))
    figures = report.scorecard.set_index("threat")["miou"]
    assert (figures["clean"], figures["linf"]) == pytest.approx((1, 18 / 22))
    assert figures["missing"] == pytest.approx(1, abs=0.05)
    assert "81.8% under the threat linf" in audit_shortfall(report, {"linf": 0.9})


def test_two_runs_compare(halves, columns):
    def shifted(points):
        return halves(points + 0.04)

    runs = [pp.evaluate(m, columns, attacks=["fgsm"]) for m in (halves, shifted)]
    found = Comparison(*runs).overall.iloc[0]
    assert (found["before"], found["after"]) == pytest.approx((1, (18 / 20 + 20 / 22) / 2))
    assert found["p"] == pytest.approx(2 / 2**3, abs=0.02)  # All three clouds lose.


def test_the_built_in_segmenter_learns_and_keeps_to_a_category(parts, tmp_path):
    path, lines = tmp_path / "a.safetensors", []
    settings = {"test": parts, "epochs": 4, "progress": lambda *step: lines.append(step[2])}
    network = pp.train("pointnet2-seg", parts, path, **settings)
    losses = [float(line.split("loss ")[1]) for line in lines if line]
    assert losses[-1] < 0.9 * losses[0]
    report = pp.evaluate(path, parts, attacks=["noise"], check=False)
    assert report.summary["clean_miou"][0] == pytest.approx(network.card.metrics["test mIoU"], 1e-4)
    for (_, predicted), kind in zip(*report.predictions.values(), parts.labels, strict=True):
        assert set(predicted // 2) == {kind.item()}


@pytest.mark.parametrize("form", ["online", "fixed"])
def test_your_own_segmenter_is_hardened(form, columns, tmp_path):
    model = torch.nn.Linear(3, 3)
    settings = {"adversarial": form, "epochs": 20, "settings": {"learning_rate": 0.3}}
    settings |= {"budget": "linf=0.02"} if form == "fixed" else {"validation": columns.select([0])}
    trained = pp.train(model, columns, tmp_path / "a.safetensors", **settings)
    assert (trained.predict(columns.points, columns) == columns.point_labels).float().mean() > 0.85
