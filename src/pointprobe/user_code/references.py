"""References to the user's code, and its arguments, as the command line gives them."""

import ast
import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import InputError, describe
from .project import Project, is_installed


@contextmanager
def imported(reference: str) -> Iterator[Any]:
    """The object named by ``file.py:name`` or ``package.module:name``. This runs that code.

    Its project stays importable until the block ends.
    """
    source, _, name = reference.rpartition(":")
    file = Path(source).resolve() if source.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"{source} does not exist")
    project = Project([file.parent, _package_root(file), Path.cwd()] if file else [Path.cwd()])
    is_taken = file is not None and _is_installed_name(file.stem)
    with project.active():
        try:
            module = (
                _import_file(project, file, is_taken) if file else importlib.import_module(source)
            )
        except (Exception, SystemExit) as error:
            raise InputError(f"importing {source} failed: {describe(error)}") from error
        try:
            found = reduce(getattr, name.split("."), module)
        except AttributeError:
            raise InputError(f"{source} defines no {name!r}") from None
        yield found


def import_object(reference: str) -> Any:
    with imported(reference) as found:
        return found


def _package_root(file: Path) -> Path:
    root = file.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    return root


def _is_installed_name(name: str) -> bool:
    if name in sys.stdlib_module_names or not name.isidentifier():
        return True
    spec = find_spec(name)
    return bool(spec and spec.origin and is_installed(spec.origin))


def _import_file(project: Project, file: Path, is_taken: bool) -> ModuleType:
    """As a module of its package, so that it finds the files beside it."""
    package = file.parent.relative_to(_package_root(file)).parts
    if package:
        importlib.import_module(".".join(package))
    name = f"{file.stem.replace('.', '_')}_file" if is_taken else file.stem
    return project.import_file(file, ".".join([*package, name]))


def parse_arguments(assignments: Iterable[str]) -> dict[str, Any]:
    """``["k=20", "mode=fast"]`` as keyword arguments: Python literals, or else text."""
    arguments = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise InputError(f"expected NAME=VALUE, got {assignment!r}")
        try:
            literal = text.capitalize() if text in ("true", "false", "none") else text
            arguments[name] = ast.literal_eval(literal)
        except (ValueError, SyntaxError):
            arguments[name] = text
    return arguments
