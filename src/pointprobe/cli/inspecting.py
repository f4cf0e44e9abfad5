"""`classify` and `list`."""

import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import options
from .options import ModelOptions, with_model_options


@with_model_options
def classify(
    model_options: ModelOptions,
    files: Annotated[list[Path], Argument(help="Clouds or meshes.")],
    model: options.Model = "dgcnn",
    top: Annotated[int, Option(min=1, help="How many classes to show for each cloud.")] = 1,
    points: options.Points = None,
    up: options.Up = None,
) -> None:
    """Print a model's prediction for each cloud or mesh."""
    from ..studies.classification import classify_files

    classifier = model_options.load(model, points)
    points = classifier.interface.points if points is None else points
    table, doubts = classify_files(classifier, files, points=points, up=up, top=top)
    print(table.to_string(index=False, float_format="{:.3f}".format), *doubts, sep="\n")


def _print_settings(settings: dict[str, object]) -> None:
    for line in textwrap.wrap(" ".join(f"{key}={value}" for key, value in settings.items()), 77):
        print(f"{'':23}{line}")


def list_available() -> None:
    """Show the models, attacks, defences, budgets, experiments and file formats."""
    from ..attacks import ATTACKS, GradientAttack
    from ..attacks.core.budgets import BUDGETS
    from ..data.formats import SUFFIXES
    from ..defenses import DEFENSES
    from ..architectures import ARCHITECTURES
    from ..models.weights import BUNDLED, bundled_names, read_card
    from ..studies.generative.plan import PAPER_PLANS
    from ..studies.papers import STUDIES
    from ..studies.study import read_study

    print("Models")
    for name in dict.fromkeys([*ARCHITECTURES, *bundled_names()]):
        card = read_card(BUNDLED / f"{name}.safetensors") if name in bundled_names() else None
        tested = (
            [f"{key} {value:.4g}" for key, value in card.metrics.items() if key.startswith("test")]
            if card
            else []
        )
        print(f"  {name:21}{'; '.join(tested) or 'no bundled weights: see `pointprobe train`'}")
    print("Attacks")
    shared = GradientAttack().settings()
    for name, attack in ATTACKS.items():
        print(f"  {name:21}{(attack.__doc__ or '').splitlines()[0].replace('``', '')}")
        _print_settings(
            {k: v for k, v in attack().settings().items() if (k, v) not in shared.items()}
        )
    print(f"  {'':21}The other settings of every gradient attack:")
    _print_settings(shared)
    print("Defences")
    for name, defense in DEFENSES.items():
        print(f"  {name:21}{(defense.__doc__ or '').splitlines()[0].replace('``', '')}")
    print("Budgets")
    for name, budget in BUDGETS.items():
        print(f"  {name + '=E':21}{(budget.__doc__ or '').replace('``epsilon``', 'E')}")
    print("Experiments")
    for name, path in STUDIES.items():
        print(f"  {name:21}{read_study(path).title}")
    for name, plan in PAPER_PLANS.items():
        print(f"  {name:21}{plan.title}")
    print(f"Formats\n  {' '.join(SUFFIXES)}")
