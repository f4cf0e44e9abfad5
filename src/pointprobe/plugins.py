"""Finding the user's own code, and reading its arguments from the command line."""

import ast
import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import InputError, describe


def import_object(reference: str) -> Any:
    """The object named by ``file.py:name`` or ``package.module:name``. This runs that code."""
    source, _, name = reference.rpartition(":")
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(f"{source} does not exist")
    try:
        if source.endswith(".py"):
            module = _import_file(Path(source).resolve())
        else:
            _search(Path.cwd())
            module = importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"importing {source} failed: {describe(error)}") from error
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InputError(f"{source} defines no {name!r}") from None


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _import_file(path: Path) -> ModuleType:
    """Import a file as its own project would, so that it finds the files beside it."""
    root = path.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    for folder in (path.parent, root, Path.cwd()):
        _search(folder)
    package = path.parent.relative_to(root).parts
    # Many projects have a model.py, so the name carries the path.
    unique = f"{path.stem.replace('.', '_')}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(".".join([*package, unique]), path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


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
