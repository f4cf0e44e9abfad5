import pandas as pd
import pytest

import pointprobe as pp
from pointprobe.reporting.published import beside_published, published
from pointprobe.studies.papers import STUDIES, paper_study
from pointprobe.studies.study import attacks_and_budgets, read_study


def unweighted(label):
    return ",".join(part for part in label.split(",") if not part.startswith("penalty_weight"))


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_covers_every_cell_of_its_tables(name):
    study, cells = read_study(STUDIES[name]), set()
    for block in study.blocks():
        attacks, budgets = attacks_and_budgets(block.attacks, block.budgets)
        cells |= {
            key
            for victim in block.models
            for attack in attacks.values()
            for budget in attack.budgets_among(budgets)
            for defense in ["none", *block.defenses]
            for key in [
                (victim, unweighted(attack.label), str(budget or "none"), defense),
                ("all", attack.label, budget and budget.name, defense),
            ]
        }
    theirs = published().query("table in @study.paper")
    wanted = set(
        theirs[["victim", "attack", "budget", "defense"]].itertuples(index=False, name=None)
    )
    assert cells
    assert set(theirs["table"]) == set(study.paper)
    assert wanted <= cells or name == "authors-code"


def test_the_published_means_are_those_that_the_paper_gives():
    rows = published().query("table == '3' and budget == 'linf=0.18' and victim != evaluated_on")
    means = rows.groupby("attack")["value"].mean()
    assert means[["advpc", "3d-adv"]].tolist() == pytest.approx([30.8, 12.2], abs=0.06)


def test_without_data_a_study_takes_that_of_the_manual():
    study = paper_study("defenses", None, None, [], None, None)
    assert (study.data.source, study.training.source) == ("attack-set", "modelnet40-aligned")


def test_a_soft_attack_is_set_beside_the_papers_whatever_weight_it_starts_from(tmp_path, no_page):
    study = {
        "attacks": "3d-adv,penalty=l2,penalty_weight=1",
        "paper": ["13"],
        "target": "random",
        "data": {"limit": 1, "points": 64},
        "check": False,
    }
    found = beside_published(pp.run_study(study, tmp_path / "one")).set_index("metric")
    assert found.loc["l2", "paper"] == 0.31

    study["attacks"] = [study["attacks"], "3d-adv,penalty=l2,penalty_weight=30"]
    both = beside_published(pp.run_study(study, tmp_path / "both")).query("metric == 'l2'")
    assert both["attack"].nunique() == 2 and both["clouds"].tolist() == [1, 1]


def test_reproduce_prints_ours_beside_the_papers(command, tmp_path, no_page, brief_searches):
    arguments = ["--data", "shapes", "--limit", 1, "--model", "pointnet", "--out", tmp_path / "run"]
    status, out, _ = command("reproduce", "transfer", *arguments)
    assert status == 0
    run = pp.load_run(tmp_path / "run")
    ours = run.summary.query(
        "attack == 'advpc' and budget == 'linf=0.18' and evaluated_on == 'dgcnn'"
    )
    assert (
        f"{100 * ours['success'].item():.1f} / 22.4 / {100 * ours['noise_success'].item():.1f}"
        in out
    )
    assert len(beside_published(run)) == 3 * 4 * 4


def test_distances_are_in_the_papers_units(tmp_path, no_page):
    study = paper_study("constraints", "shapes", 2, ["pointnet"], None, None)
    hard = study.grid[1].changed(attacks=["3d-adv"], budgets=["l2=1.8"], transfer=[])
    run = pp.run_study(study.changed(grid=[hard], target="random"), tmp_path / "run")
    found = pd.Series(beside_published(run).set_index("metric")["ours"])
    won = run.clouds[run.clouds["success"]]
    assert found["chamfer"] == pytest.approx(1000 * won["chamfer"].mean())
    (attacked,) = run.sets.values()
    moved = (attacked.points - attacked.clean).norm(dim=2).sum(dim=1)[won.index.tolist()].mean()
    assert 0.5 * moved < found["emd"] <= moved + 1e-3
