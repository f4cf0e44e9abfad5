"""`list`."""

import inspect
import textwrap
from typing import Annotated, Any

from typer import Argument

from ..errors import look_up


def list_available(
    name: Annotated[
        str | None,
        Argument(
            help="An attack, corruption, defence, budget, measure or model to explain.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Show the models, attacks, defences and more, or explain one."""
    from ..architectures import ARCHITECTURES
    from ..attacks import ATTACKS
    from ..attacks.core.budgets import BUDGETS
    from ..corruptions.registry import explanations
    from ..data.formats import SUFFIXES
    from ..defenses import DEFENSES
    from ..models.weights import bundled_names
    from ..pipeline.measures import MEASURES
    from ..studies.generative.plan import PAPER_PLANS
    from ..studies.papers import STUDIES
    from ..studies.study import read_study

    models = dict.fromkeys([*ARCHITECTURES, *bundled_names()])
    documented: list[dict[str, Any]] = [ATTACKS, DEFENSES, BUDGETS, MEASURES]
    corruptions = explanations()
    if name is not None:
        look_up("name", name, models | ATTACKS | DEFENSES | BUDGETS | MEASURES | corruptions)
        texts = [inspect.getdoc(kinds[name]) for kinds in documented if name in kinds]
        if name in corruptions:
            texts.append(corruptions[name])
        print(*texts, *([_explained_model(name)] if name in models else []), sep="\n\n")
        return
    titles = {key: read_study(path).title for key, path in STUDIES.items()}
    sections = {
        "Models": {model: _test_figures(model) for model in models},
        **{
            heading: {key: (kind.__doc__ or "").splitlines()[0] for key, kind in kinds.items()}
            for heading, kinds in zip(
                ("Attacks", "Defences", "Budgets", "Measures"), documented, strict=True
            )
        },
        "Corruptions": {key: text.splitlines()[0] for key, text in corruptions.items()},
        "Experiments": titles | {key: plan.title for key, plan in PAPER_PLANS.items()},
    }
    for heading, entries in sections.items():
        print(heading)
        for key, text in entries.items():
            print(f"  {key:21}{text.replace('``', '')}")
    print(f"Formats\n  {' '.join(SUFFIXES)}\n\n`pointprobe list NAME` explains each setting.")


def _card(name: str) -> Any:
    from ..models.weights import BUNDLED, bundled_names, read_card

    return read_card(BUNDLED / f"{name}.safetensors") if name in bundled_names() else None


def _test_figures(name: str) -> str:
    if not (card := _card(name)):
        return "no bundled weights: see `pointprobe train`"
    return "; ".join(f"{key} {value:.4g}" for key, value in card.metrics.items() if "test" in key)


def _explained_model(name: str) -> str:
    from ..training.adversarial_gan import PaperStage
    from ..training.anchored_gan import AnchoredStage
    from ..training.recipes import RECIPES

    card, lines = _card(name), [f"The model {name}: {_test_figures(name)}."]
    if card:
        lines.append(textwrap.fill(f"Its weights come from: {card.command}", 100))
    stage = AnchoredStage() if name == "advgcgan-plus" else PaperStage()
    recipes = {
        "train": RECIPES.get(name),
        "generate": stage if name.startswith("advgcgan") else None,
    }
    for command, recipe in recipes.items():
        if recipe:
            lines += ["", f"Settings of `pointprobe {command} --set`:"]
            for key, value in recipe.acting().items():
                text = f"{key}={value}: {type(recipe).model_fields[key].description}"
                lines.append(
                    textwrap.fill(text, 100, initial_indent="    ", subsequent_indent=" " * 8)
                )
    return "\n".join(lines)
