"""What the words of a page mean. Each part of the page is given those that occur in it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from ..attacks import ATTACKS
from ..corruptions.registry import explanations
from ..defenses import DEFENSES
from ..pipeline.measures import CLEAN, MEASURES
from .sheets import is_numeric

# By term: the pattern that finds it, and its meaning.
_WORDS = {
    "victim": ("victim", "The model that the attack was made for."),
    "clean": ("clean", "Before any attack or corruption."),
    "95% interval": (
        "95% interval",
        "Where the rate on all such clouds probably lies. More clouds narrow it.",
    ),
    "IoU": (
        "m?IoU",
        "Intersection over union: the points that are both labelled and predicted as a class, "
        "over those that are either. A cloud's IoU is the mean over its classes, and mIoU the "
        "mean over the clouds.",
    ),
    "budget": (
        r"budget|(linf|l2)=\S+",
        "The most that an attack may change a cloud, as in linf=0.04. Where a length has no unit, "
        "the cloud's radius is 1.",
    ),
    "linf": (r"linf|L∞", "L∞: the largest change of any coordinate of any point."),
    "L2": (
        r"(?<!point-)l2",
        "The whole cloud's change: the root of the sum of its points' squared moves.",
    ),
    "point-l2": ("point-l2", "The longest move of any one point."),
    "points=N": (r"points=\d+", "At most N points are added or dropped, and none moves."),
    "Chamfer": (
        "chamfer",
        "The mean squared distance from a point to the other cloud, summed over both directions.",
    ),
    "EMD": ("emd", "How far points must move, on average, to turn one cloud into the other."),
    "noise control": (
        "noise control",
        "A random change as large as the attack's. Only success above it is the attack's skill.",
    ),
    "worst case": (
        "worst.case",
        "The accuracy that is left after the standard suite and every other attack of the run.",
    ),
    "strongest attack": ("strongest attack", "The one that alone fools the most clouds."),
    "kept": (
        "^kept$",
        "Which of its steps the attack returned: the last, or the one that fooled the model with "
        "the least change (smallest), most firmly (strongest) or most recently (latest).",
    ),
    "targeted": ("targeted|aimed at", "The attack succeeds only if the model gives a set class."),
    "defence": (
        r"defen[cs]e|behind \S+",
        "A step that alters each cloud before the model sees it.",
    ),
    "oblivious": ("oblivious", "The attacker did not know of the defence."),
    "adaptive": (
        r"adaptive|on \S+ through",
        "The attacker knew of the defence, and went through it.",
    ),
    "seed": ("seed", "Fixes the random draws. Each seed is a repeat on the same clouds."),
    "auto-encoder": ("auto-encoder", "A network that rebuilds a cloud from a short summary of it."),
    "corruption": ("corruption", "Damage that needs no attacker, such as noise or missing parts."),
    "severity": ("severit(y|ies)", "Sets the amount of a corruption, from 1 (the least) to 5."),
    "ModelNet-C": ("ModelNet-C", "A benchmark of 7 corruptions at 5 severities, or 35 sets."),
    "ModelNet40-C": ("ModelNet40-C", "A benchmark of 15 corruptions at 5 severities, or 75 sets."),
    "mean error": ("^mean error$", "The % of clouds that are wrong, averaged over those sets."),
    "stage 1, stage 2": (
        "stage [12]",
        "The generator first learns to make clouds of a class, and then to fool the victim.",
    ),
}
_FOR_SEGMENTERS = {
    "noise control": "A random change as large as the attack's. Only a fall beyond its own is the "
    "attack's skill.",
    "worst case": "The mIoU that is left after the standard suite and the run's other attacks.",
    "strongest attack": "The one that alone lowers the mIoU most.",
    "kept": "Which of its steps the attack returned: the last, or the most harmful (strongest).",
    "targeted": "The attack is after the points of one class.",
}
# The columns whose cells begin with the name of an attack, and those that hold users' words only.
_ATTACK_COLUMNS, _USERS_COLUMNS = ("attack", "strongest attack", "method"), ("class", "commonest")


class Terms(NamedTuple):
    """Meanings by term: of those that the page has not used before, and of the others."""

    new: dict[str, str]
    known: dict[str, str]


class Glossary:
    """Follows one page from top to bottom."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()

    def __call__(self, text: str, tables: Iterable[pd.DataFrame] = ()) -> Terms:
        columns = [(str(name), column) for table in tables for name, column in table.items()]
        cells = [
            (name, str(cell))
            for name, column in columns
            if name not in _USERS_COLUMNS and not is_numeric(column)
            for cell in column.unique()
        ]
        headings = [name for name, _ in columns]
        prose = "\n".join([text, *headings, *(cell for _, cell in cells)])
        found = dict([*_words(prose), *_names(prose, cells), *_measures(headings)])
        if "IoU" in found:
            found = {term: _FOR_SEGMENTERS.get(term, said) for term, said in found.items()}
        new = {term: said for term, said in found.items() if (term, said) not in self._seen}
        self._seen |= set(found.items())
        return Terms(new, {term: said for term, said in found.items() if term not in new})


def _words(prose: str) -> Iterator[tuple[str, str]]:
    for term, (pattern, meaning) in _WORDS.items():
        if re.search(rf"(?<!\w)({pattern})s?(?!\w)", prose, re.IGNORECASE | re.MULTILINE):
            yield term, meaning


def _names(prose: str, cells: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    def named_in(*columns: str) -> list[str]:
        return [re.split("[, ]", cell)[0] for column, cell in cells if column in columns]

    chains = [*named_in("defense"), *re.findall(r"(?:behind|through) ([\w+-]+)", prose)]
    yield from _summaries(named_in(*_ATTACK_COLUMNS), ATTACKS)
    yield from _summaries((name for chain in chains for name in chain.split("+")), DEFENSES)
    texts = explanations()
    for name in filter(texts.__contains__, named_in("corruption")):
        yield name, texts[name].splitlines()[0].replace("the given", "a set")


def _measures(headings: list[str]) -> Iterator[tuple[str, str]]:
    known = {name.replace("-", "_"): measure for name, measure in MEASURES.items() if name != "emd"}
    yield from _summaries((heading.partition(",")[0] for heading in headings), known)
    for heading in headings:
        if heading.startswith(CLEAN):
            yield heading, f"{heading.removeprefix(CLEAN)}, measured on the clean clouds."


def _summaries(names: Iterable[str], registry: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name in filter(registry.__contains__, names):
        yield name, registry[name].__doc__.splitlines()[0].replace("``", "")
