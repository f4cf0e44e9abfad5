"""References to the user's code: ``file.py:name`` or ``package.module:name``."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import InputError
from .failures import explain
from .project import Project, is_installed
from .roots import Roots
from .support import Support


def is_reference(text: str) -> bool:
    """By its form alone. A path on a Windows drive is none."""
    source, _, name = text.rpartition(":")
    is_module = len(source) > 1 and _is_dotted_name(source)
    return _is_dotted_name(name) and (source.endswith(".py") or is_module)


class Importer:
    """Imports references. Those into one repository share its modules, and so its registries."""

    def __init__(self, support: Support | None = None) -> None:
        self.support = support
        self._opened: dict[Path, tuple[Roots, Project]] = {}

    @property
    def folders(self) -> list[Path]:
        """From which the projects import."""
        return [Path(path) for _, project in self._opened.values() for path in project.paths]

    @contextmanager
    def imported(self, reference: str) -> Iterator[Any]:
        """The object that it names. This runs that code, which stays importable in the block."""
        if not is_reference(reference):
            if Path(reference).exists():
                raise InputError(f"expected FILE.py:NAME or MODULE:NAME, got {reference}")
            raise InputError(f"{reference} does not exist")
        source, _, name = reference.rpartition(":")
        project, module = self._import(source)
        with project.active():
            try:
                found = reduce(getattr, name.split("."), module)
            except AttributeError:
                raise InputError(f"{source} defines no {name!r}") from None
            yield found

    def _import(self, source: str) -> tuple[Project, ModuleType]:
        file = Path(source).resolve() if source.endswith(".py") else None
        if file and not file.is_file():
            raise InputError(f"{source} does not exist")
        is_taken = file is not None and _is_installed_name(file.stem)
        first = Roots.of(file) if file else Roots(Path.cwd(), Path.cwd())
        roots, project = self._opened.get(first.package_root) or (first, self._project(first))
        while True:
            try:
                with project.active(), _command_line(source):
                    if file:
                        module = _import_file(project, roots.package_root, file, is_taken)
                    else:
                        module = importlib.import_module(source)
            except (Exception, SystemExit) as error:
                if (wider := roots.widened(error) if file else None) is None:
                    raise InputError(f"importing {source} failed: {explain(error)}") from error
                roots, project = wider, self._project(wider)
            else:
                self._opened[first.package_root] = roots, project
                return project, module

    def _project(self, roots: Roots) -> Project:
        return Project(roots.folders, self.support)


@contextmanager
def imported(reference: str) -> Iterator[Any]:
    """The object named by ``file.py:name`` or ``package.module:name``. This runs that code.

    Its project stays importable until the block ends.
    """
    with Importer().imported(reference) as found:
        yield found


def import_object(reference: str) -> Any:
    with imported(reference) as found:
        return found


def _is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


@contextmanager
def _command_line(source: str) -> Iterator[None]:
    """A file that parses options as it is imported must not meet ours."""
    ours, sys.argv = sys.argv, [source]
    try:
        yield
    finally:
        sys.argv = ours


def _is_installed_name(name: str) -> bool:
    if name in sys.stdlib_module_names or not name.isidentifier():
        return True
    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None) if module else find_spec(name)
    return bool(spec and spec.origin and is_installed(spec.origin))


def _import_file(project: Project, root: Path, file: Path, is_taken: bool) -> ModuleType:
    """As a module of its package, and only once, since a registry refuses a class twice."""
    package = [part.replace(".", "_") for part in file.parent.relative_to(root).parts]
    if package:
        folder = root / file.relative_to(root).parts[0]
        if not (folder / "__init__.py").exists() and _is_installed_name(package[0]):
            package[0] += "_folder"
        project.import_package(folder, package[0])
        parent = importlib.import_module(".".join(package))
        if file.stem == "__init__":
            return parent
    stem = file.stem.replace(".", "_")
    name = ".".join([*package, f"{stem}_file" if is_taken and not package else stem])
    known = sys.modules.get(name)
    if known and getattr(known, "__file__", None) == str(file):
        return known
    return project.import_file(file, name)
