"""Every public name explains itself, with an example that runs."""

import doctest
import inspect
import re

import pytest

import pointprobe as pp
from pointprobe.attacks import ATTACKS
from pointprobe.defenses import DEFENSES
from pointprobe.training.adversarial_gan import PaperStage
from pointprobe.training.anchored_gan import AnchoredStage
from pointprobe.training.recipes import OWN_MODEL, RECIPES

PUBLIC = {
    name: found
    for module in (pp, pp.attacks, pp.defenses)
    for name in module.__all__
    if callable(found := getattr(module, name))
}


@pytest.mark.parametrize("name", PUBLIC)
def test_its_example_runs(name, tmp_path, monkeypatch, blank_figures):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed
    assert name in PUBLIC[name].__doc__.partition("Example:")[2] or name in (
        "Context",
        "Task",
        "Result",
        "Report",
        "Classifier",
    )


@pytest.mark.parametrize("name", [*ATTACKS, *DEFENSES])
def test_list_and_help_explain_each_setting_and_name_the_paper(name, command):
    kind = ATTACKS.get(name) or DEFENSES[name]
    acting = (kind() if name in ATTACKS else kind.Options()).acting()
    status, out, _ = command("list", name)
    assert status == 0 and inspect.getdoc(kind) in out
    assert set(re.findall(r"^    (\w+)=.*: \S", inspect.getdoc(kind), re.MULTILINE)) == set(acting)
    assert name == "noise" or re.search(r"(19|20)\d\d", out)


def test_every_setting_of_every_recipe_is_explained(command):
    for recipe in [*RECIPES.values(), OWN_MODEL, PaperStage(), AnchoredStage()]:
        assert all(field.description for field in type(recipe).model_fields.values())
    assert "jitter=0.01: The deviation" in command("list", "pointnet")[1]
