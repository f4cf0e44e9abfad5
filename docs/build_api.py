"""Writes api.md, beside this file, from the docstrings. A test fails if it is out of date."""

import inspect
import re
from pathlib import Path

import pointprobe as pp

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# Python reference

Every name here is in `import pointprobe as pp`. The page is made from the docstrings by
`python docs/build_api.py`, and `help()` shows the same text. In a shape, B counts clouds, N points
and K classes.
"""
SECTIONS = {
    "Running": "audit evaluate score run_study estimate_study load_run Report",
    "Models": "load_model adapt Classifier Capabilities",
    "Data": "load_data load_points Dataset save_set corrupt",
    "Budgets": "Linf L2 PointL2 Points",
    "Attacks": "attacks.Attack attacks.Result attacks.Task attacks.Criterion",
    "Defences": "load_defense defenses.Defense",
    "Training and generating": "train generate GAN",
    "Errors": "InputError",
}
ATTACKS = """
## The built-in attacks

`pointprobe list NAME` explains the settings of each.

| In `pp.attacks` | Name | What it is |
|---|---|---|
"""


def signature(function):
    """Without annotations, which are long, and without defaults that are objects."""
    parameters = [
        own.replace(
            annotation=own.empty,
            default=own.default if " at 0x" not in repr(own.default) else ...,
        )
        for own in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def section(title, body):
    lines = inspect.cleandoc("\n" + body)
    if title == "Example":
        return f"```pycon\n{lines}\n```"
    if title in ("Args", "Attributes"):
        entries = [
            " ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?=\S)", lines)
        ]
        return "\n".join(f"- `{names}`: {text}" for names, _, text in entries)
    return f"**{title}:** {lines}"


def entry(name):
    *home, last = name.split(".")
    found = getattr(getattr(pp, home[0]) if home else pp, last)
    text, *rest = re.split(r"\n\n(\w+):\n", inspect.getdoc(found).replace("``", "`"))
    call = [f"`pp.{name}{signature(found)}`"] if inspect.isfunction(found) else []
    sections = map(section, rest[::2], rest[1::2])
    return "\n\n".join([f"\n### {name}", *call, text, *sections]) + "\n"


def page():
    parts = [INTRODUCTION]
    for title, names in SECTIONS.items():
        parts += [f"\n## {title}\n", *map(entry, names.split())]
    parts.append(ATTACKS)
    for name, kind in pp.attacks.ATTACKS.items():
        summary = inspect.getdoc(kind).splitlines()[0].replace("``", "`")
        parts.append(f"| `{kind.__name__}` | `{name}` | {summary} |\n")
    return "".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
