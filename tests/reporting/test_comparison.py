from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import pointprobe as pp
from pointprobe.reporting.comparison import Comparison
from pointprobe.reporting.significance import beyond_chance, paired_p_value


@pytest.mark.parametrize(("gained", "lost"), [(1, 0), (6, 0), (2, 9), (5, 5), (700, 620)])
def test_with_one_version_of_each_cloud_the_test_is_mcnemars(gained, lost):
    gains = [1] * gained + [0] * 7 + [-1] * lost
    assert paired_p_value(gains) == pytest.approx(stats.binomtest(gained, gained + lost).pvalue)


@pytest.mark.parametrize("gains", [[5, -1, -1, -1, 0, 3, 4, 2], [-5, -5, -2, 1], [0, 0]])
def test_with_several_it_is_the_exact_permutation_test(gains):
    found = stats.permutation_test([gains], np.sum, permutation_type="samples", n_resamples=np.inf)
    assert paired_p_value(gains) == pytest.approx(found.pvalue)


def test_holms_rule_stops_at_the_first_test_that_fails():
    # The thresholds are 0.0125, 0.0167, 0.025 and 0.05.
    assert beyond_chance([0.04, 0.001, 0.03, 0.015]).tolist() == [False, True, False, True]


class Left(pp.attacks.Attack):
    def propose(self, task, budget):
        return task.points - torch.tensor([budget.epsilon, 0, 0])

    def control(self, clean, points, random):
        return clean


def run(edge, name, count=20, **settings):
    """Clouds lie at 0.025, 0.075 and so on, and the model is right on those beyond ``edge``."""

    def model(points):
        x = points[..., 0].mean(dim=1) - edge
        return torch.stack([x, -x], dim=1)

    places = 0.025 + 0.05 * torch.arange(count)
    points = places[:, None, None] * torch.tensor([1.0, 0, 0]).expand(8, 3)
    data = pp.Dataset(points, [0] * count, class_names=("right", "left"))
    settings = {"attacks": [Left()], "budgets": ["linf=0.05", "linf=0.5"]} | settings
    return pp.evaluate(model, data, name=name, check=False, **settings)


@pytest.fixture(scope="module")
def runs():
    return run(0, "frail"), run(-0.45, "hardy")


def test_a_comparison_names_both_models_and_tells_a_change_from_chance(runs):
    assert Comparison(*runs).headlines() == [
        "Accuracy on clean clouds stayed at 100.0%.",
        "Accuracy under these attacks within linf=0.05 went from 95.0% for frail to 100.0% for "
        "hardy: this could be chance (1 of 20 clouds gained and 0 lost; p is 1.000).",
        "Accuracy under these attacks within linf=0.5 went from 50.0% for frail to 95.0% for "
        "hardy: better, by more than chance (9 of 20 clouds gained and 0 lost; p is 0.004).",
    ]


def test_a_change_has_one_sense_in_every_table(runs):
    for order, sign, word in ((1, 1, "better"), (-1, -1, "worse")):
        comparison = Comparison(*runs[::order])
        for table in (comparison.overall, comparison.attacks):
            assert table["change"].iloc[-1] == pytest.approx(sign * 0.45)
        assert f"{word}, by more" in comparison.headlines()[-1]


def test_repeating_the_clouds_under_more_seeds_adds_no_evidence(runs):
    def twice(report):
        rows = report.clouds.loc[report.clouds.index.repeat(2)].reset_index(drop=True)
        return replace(report, clouds=rows.assign(seed=rows.index % 2))

    once = Comparison(*runs).overall["p"].tolist()
    assert Comparison(*map(twice, runs)).overall["p"].tolist() == pytest.approx(once)
    assert Comparison(twice(runs[0]), runs[1]).overall["p"].tolist() == pytest.approx(once)


def test_other_clouds_get_no_test_and_nothing_shared_is_refused(runs):
    comparison = Comparison(runs[0], run(-0.45, "frail", count=10))
    assert "from 50.0% for frail (before) to 90.0% for frail (after)." in comparison.headlines()[-1]
    assert "different clouds" in comparison.doubts()[-1]
    assert not comparison.overall["is_real"].any()
    with pytest.raises(pp.InputError, match="share no"):
        Comparison(runs[0], run(0, "other", budgets=["linf=0.3"]))


def test_scored_sets_print_their_attacks(runs):
    key = next(key for key in runs[0].sets if key.budget == "linf=0.5")

    def scored(edge):
        def model(points):
            x = points[..., 0].mean(dim=1) - edge
            return torch.stack([x, -x], dim=1)

        return pp.score(runs[0].sets[key], {f"at{edge}": model})

    text = " ".join(str(Comparison(scored(0), scored(-1))).split())
    assert "made on frail 50.0 100.0 +50.0 better 10 0 0.002" in text


def test_two_versions_of_the_suite_are_a_doubt(runs):
    def as_suite(report, version):
        sets = [entry.model_copy(update={"is_suite": True}) for entry in report.manifest.sets]
        changes = {"sets": sets, "settings": {"Left": {"version": version}}}
        return replace(report, manifest=report.manifest.model_copy(update=changes))

    assert not Comparison(as_suite(runs[0], 2), as_suite(runs[1], 2)).doubts()
    (doubt,) = Comparison(as_suite(runs[0], 1), as_suite(runs[1], 2)).doubts()
    assert "versions of the standard suite" in doubt


def test_corruptions_are_compared_over_the_severities_that_both_runs_have():
    settings = {"attacks": [], "budgets": []}
    before = run(0.5, "frail", corruptions=["jitter", "rotate"], **settings)
    after = run(-9, "hardy", corruptions=["jitter,severity=1", "jitter,severity=5"], **settings)
    comparison = Comparison(before, after)
    rows = before.corrupted.query("corruption == 'jitter' and severity in (1, 5)")
    (found,) = comparison.corruptions.to_dict("records")
    assert (found["before"], found["after"]) == (rows["correct"].mean(), 1)
    assert found["gained"] == rows[~rows["correct"]]["cloud"].nunique() >= 9
    assert "2 of ModelNet-C's 35 sets went from" in comparison.headlines()[-1]
    assert "<h2>Corruptions" in comparison.html()
