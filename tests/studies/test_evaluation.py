import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest

import pointprobe as pp
from pointprobe.attacks import Adv3D, Attack
from pointprobe.pipeline.rates import wilson_interval


def by_sign(points):
    x = points[..., 0].mean(dim=1)
    return torch.stack([x, -x], dim=1)


class Shift(Attack):
    by: float = 0.0

    def propose(self, task, budget):
        return task.points + torch.tensor([self.by, 0, 0])


def on_a_line(*places, labels, names=("right", "left")):
    points = torch.tensor(places)[:, None, None] * torch.tensor([1.0, 0, 0]).expand(8, 3)
    return pp.Dataset(points, labels, class_names=names)


# The last cloud is wrong when clean, and right after a shift to the left.
LINE = on_a_line(0.1, 0.9, -0.1, -0.9, 0.05, labels=[0, 0, 1, 1, 1])


@pytest.mark.parametrize(("hits", "total"), [(0, 9), (9, 9), (3, 10), (237, 250)])
def test_the_interval_is_scipys(hits, total):
    expected = binomtest(hits, total).proportion_ci(method="wilson")
    assert wilson_interval(hits, total) == pytest.approx(tuple(expected))


def test_every_rate_counts_what_it_says():
    report = pp.evaluate(
        by_sign, LINE, attacks=[Shift(by=-0.2), Shift(by=0.2)], budgets=["linf=0.3"]
    )
    columns = ["clean_accuracy", "success", "success_when_correct", "robust_accuracy"]
    assert report.summary[columns].to_numpy().tolist() == [
        [0.8, 0.2, 0.25, 0.6],
        [0.8, 0.4, 0.25, 0.6],
    ]
    assert report.summary["success_count"].tolist() == [1, 2]
    assert report.summary["mean_l2"].tolist() == pytest.approx([0.2 * 8**0.5] * 2)
    assert report.worst_case["robust_accuracy"].tolist() == [0.4]


def test_the_worst_case_counts_any_cloud_that_is_within_the_budget():
    class Lazy(Attack):
        def propose(self, task, budget):
            return task.points - 0.2 * (budget.name == "l2")

    report = pp.evaluate(by_sign, LINE, attacks=[Lazy()], budgets=["linf=0.1", "linf=0.3", "l2=5"])
    assert report.worst_case["robust_accuracy"].tolist() == [0.8, 0.6, 0.6]


def test_transfer_matches_classes_by_name():
    mirrored = pp.adapt(lambda points: by_sign(-points), class_names=["Left", "RIGHT"])
    report = pp.evaluate(
        by_sign, LINE, attacks=[Shift(by=0.2)], budgets=["l2=9"], transfer={"other": mirrored}
    )
    assert report.summary["evaluated_on"].tolist() == ["by_sign", "other"]
    assert report.summary["success"].tolist() == [0.4, 0.4]


@pytest.mark.parametrize("names", [LINE.class_names, ()])
def test_bundled_models_are_refused_for_other_classes(names):
    with pytest.raises(pp.InputError, match=r"does not know the classes .*pointprobe train"):
        pp.evaluate(by_sign, replace(LINE, class_names=names), transfer=["pointnet"])


def test_a_target_leaves_out_its_own_class():
    report = pp.evaluate(by_sign, LINE, attacks=[Adv3D()], budgets=["linf=0.3"], target="left")
    assert report.clouds["success"].tolist() == [True, False]
    assert report.clouds["target"].tolist() == ["left", "left"]
    assert any("3 clouds are left out, since the target" in note for note in report.notes)


def test_random_targets_are_never_the_label(shapes):
    report = pp.evaluate("pointnet", shapes, attacks=["noise"], target="random")
    assert (report.clouds["target"] != report.clouds["label"]).sum() == len(shapes)
    assert report.clouds["target"].nunique() > 5


def test_unlabelled_clouds_are_said_to_be_model_labelled():
    report = pp.evaluate(by_sign, replace(LINE, labels=None), attacks=["noise"])
    assert report.summary["clean_accuracy"].item() == 1
    assert "model-labelled" in report.notes[0]


def test_the_default_is_the_suite_and_a_named_attack_keeps_its_papers_rule():
    assert pp.evaluate(by_sign, LINE).summary["attack"].item() == "standard"
    assert pp.evaluate(by_sign, LINE, attacks=["3d-adv"]).summary["kept"].item() == "smallest"


def test_the_suite_says_that_it_is_no_test_of_transfer():
    def notes(**settings):
        return " ".join(pp.evaluate(by_sign, LINE, **settings).notes)

    assert "advpc-plus" in notes(transfer=[by_sign])
    assert "advpc-plus" not in notes() + notes(transfer=[by_sign], attacks=["fgsm"])


def test_a_run_folder_gives_the_same_verdicts_on_its_own(shapes, tmp_path, blank_figures):
    shapes = shapes.select(slice(5))
    attacks = ["advpc,steps=10", "noise"]
    report = pp.evaluate(
        "pointnet", shapes, attacks=attacks, budgets=["l2=1"], transfer=["dgcnn"], out=tmp_path
    )
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert summary["synthetic"].all()
    assert summary["success"].tolist() == report.summary["success"].tolist()
    assert len(pd.read_csv(tmp_path / "per_cloud.csv")) == 2 * 2 * len(shapes)

    first = tmp_path / json.loads((tmp_path / "run.json").read_text())["sets"][0]["file"]
    provenance = json.loads(np.load(first)["provenance"].item())
    assert (provenance["settings"]["steps"], provenance["budget"]) == (10, "l2=1")
    assert provenance["victim"] == report.settings["models"]["pointnet"]
    scored = pp.score(first, ["pointnet", "dgcnn"]).summary.drop(columns=["data", "mean_steps"])
    pd.testing.assert_frame_equal(scored, report.summary[scored.columns][:2])


def test_a_peers_set_is_scored_without_being_renormalised(tmp_path):
    points = LINE.points.numpy() * 1.5
    np.savez(
        tmp_path / "peer.npz", test_pc=points, test_label=[0, 0, 0, 1, 0], target_label=[1] * 5
    )
    model = pp.adapt(by_sign, class_names=["airplane", "bathtub"])
    row = pp.score(tmp_path / "peer.npz", [model]).summary.iloc[0]
    assert (row["success"], row["targeted"]) == (0.4, True)
    assert np.isnan(row[["clean_accuracy", "noise_success", "mean_l2"]].to_numpy(float)).all()


def test_each_attack_gets_the_budgets_that_it_can_take(shapes, tmp_path, no_page):
    attacks = ["fgsm", "saliency,stride=50", "tsi,draws=3"]
    report = pp.evaluate("pointnet", shapes, attacks=attacks, out=tmp_path)
    assert report.summary["budget"].tolist() == ["linf=0.04", "points=100", "none"]
    assert report.summary["mean_l2"].isna().tolist() == [False, True, False]
    assert report.summary["noise_success"].notna().all()
    # The rotations fool it, but within neither budget.
    assert (
        report.worst_case["robust_accuracy"].tolist()
        == report.summary["robust_accuracy"].tolist()[:2]
    )
    for file, row in zip(
        sorted(tmp_path.glob("clouds/*")), report.summary.to_dict("records"), strict=True
    ):
        scored = pp.score(file, ["pointnet"]).summary.iloc[0]
        assert (scored["success"], scored["noise_success"]) == (
            row["success"],
            row["noise_success"],
        )
    for attack, budget in (("saliency", "l2=1"), ("fgsm", "points=5"), ("tsi", "l2=1")):
        with pytest.raises(pp.InputError, match="budget"):
            pp.evaluate("pointnet", shapes, attacks=[attack], budgets=[budget])


def test_results_are_never_overwritten(tmp_path):
    (tmp_path / "mine.txt").write_text("kept")
    with pytest.raises(pp.InputError, match="already exists"):
        pp.evaluate(by_sign, LINE, out=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]
