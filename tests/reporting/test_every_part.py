"""Every registered attack and defence goes through `evaluate` to a written report."""

import pytest

import pointprobe as pp
from pointprobe.attacks import ATTACKS
from pointprobe.defenses import DEFENSES

BRIEF = {"steps": 2, "samples": 1, "draws": 2, "candidates": 2, "points": 2, "queries": 2}
# The figures are built, which is what depends on the attack, but not painted.
pytestmark = pytest.mark.usefixtures("blank_figures")


def check_report(model, folder, name, **settings):
    data = pp.load_data("shapes", limit=2, points=64)
    report = pp.evaluate(model, data, check=False, out=folder, **settings)
    assert name in (folder / "report.html").read_text("utf-8")
    assert repr(pp.load_run(folder)) == repr(report)


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_gets_a_report(name, small, learned, tmp_path):
    brief = {key: value for key, value in BRIEF.items() if key in ATTACKS[name].model_fields}
    if name == "fgsm":
        brief = {}
    attack = ATTACKS[name](**brief, **learned(name))
    budgets = [budget for budget in attack.budgets_among([pp.L2(3), pp.Points(2)])[:1] if budget]
    check_report(small, tmp_path, name, attacks=[attack], budgets=budgets)


@pytest.mark.parametrize("name", DEFENSES)
def test_a_defence_gets_a_report(name, small, tmp_path):
    check_report(small, tmp_path, name, attacks=["3d-adv,steps=2"], defenses=[name])
