"""Importing a project's files as its own scripts would, and leaving no trace of them.

Many repositories have a `util.py` or a `models/`, and files change while a process lives. So each
load compiles the project's source afresh, and keeps its modules out of `sys.modules`.
"""

import builtins
import importlib
import sys
import sysconfig
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_OUR_FOLDER = Path(__file__).resolve().parent.parent
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_importing = threading.RLock()


@cache
def is_installed(path: str) -> bool:
    """Whether a file is part of Python, of an installed package or of pointprobe."""
    resolved = Path(path).resolve()
    return bool({"site-packages", "dist-packages"} & set(resolved.parts)) or any(
        map(resolved.is_relative_to, (_STANDARD_LIBRARY, _OUR_FOLDER))
    )


def is_users(module: Any) -> bool:
    """Whether a module comes from files that are not installed."""
    names = getattr(module, "__dict__", {})
    places = [names["__file__"]] if names.get("__file__") else list(names.get("__path__", ()))
    return bool(places) and not is_installed(places[0])


class Project:
    """The folders from which one piece of the user's code imports, and what it has imported."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.paths = list(dict.fromkeys(map(str, folders)))
        self.modules: dict[str, ModuleType] = {}
        self._own_names: set[str] = set()
        self._is_active = False
        importlib.invalidate_caches()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Within the block, imports find this project's files first."""
        with _importing:
            if self._is_active:
                yield
                return
            self._own_names |= self._shadowed_names()
            others, path = self._take_modules(), sys.path[:]
            sys.modules.update(self.modules)
            sys.path[:0] = self.paths
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
            self._is_active = True
            try:
                yield
            finally:
                self._is_active = False
                sys.meta_path.remove(self)
                added = [entry for entry in sys.path if entry not in {*path, *self.paths}]
                self.paths += [entry for entry in added if not is_installed(entry)]
                sys.path[:] = path + [entry for entry in added if is_installed(entry)]
                self.modules = self._take_modules()
                sys.modules.update(others)

    def import_file(self, path: Path, name: str) -> ModuleType:
        """Within ``active``: run the file as the module ``name``."""
        spec = spec_from_file_location(name, path, loader=_Loader(name, str(path), self))
        assert spec and spec.loader
        if "." not in name:
            self._own_names.add(name)
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """For Python's import system, which finds whatever this leaves to it."""
        top = name.partition(".")[0]
        if top != name and top not in self._own_names:
            return None
        if (spec := PathFinder.find_spec(name, path)) is None:
            return None
        if is_installed(spec.origin or next(iter(spec.submodule_search_locations or ()))):
            return None
        self._own_names.add(top)
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self)
        return spec

    def import_late(self, name: str, *arguments: Any, **keywords: Any) -> ModuleType:
        """The project's ``__import__``, since a function may import long after it was loaded."""
        top, level = name.partition(".")[0], keywords.get("level", [*arguments, 0, 0, 0, 0][3])
        if not level and top in sys.modules and not is_users(sys.modules[top]):
            return builtins.__import__(name, *arguments, **keywords)
        with self.active():
            return builtins.__import__(name, *arguments, **keywords)

    def _shadowed_names(self) -> set[str]:
        """Of the caller's own modules, those of which this project has a namesake."""
        callers = {name for name, m in list(sys.modules.items()) if "." not in name and is_users(m)}
        return {
            name
            for name in callers - {"__main__"}
            for folder in self.paths
            if Path(folder, name).is_dir() or Path(folder, f"{name}.py").is_file()
        }

    def _take_modules(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._own_names]
        return {name: sys.modules.pop(name) for name in names}


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, project: Project) -> None:
        super().__init__(name, path)
        self.project = project

    def get_code(self, fullname: str) -> CodeType:
        # Never cached bytecode, which misses an edit of the same length within the same second.
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self.project.import_late}
        super().exec_module(module)

    def __reduce__(self) -> tuple[Any, ...]:
        return SourceFileLoader, (self.name, self.path)
