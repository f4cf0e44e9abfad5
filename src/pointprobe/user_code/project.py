"""Importing a project's files as its own scripts would, and leaving no trace of them.

Many repositories have a `util.py` or a `models/`, and files change while a process lives. So each
load compiles the project's source afresh, and keeps its modules out of `sys.modules`.
"""

import builtins
import importlib
import sys
import sysconfig
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from . import extensions
from .support import Support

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
    """The folders from which one piece of the user's code imports, and what it has imported.

    With ``support``, its import statements are also given what this machine lacks.
    """

    def __init__(self, folders: Sequence[Path], support: Support | None = None) -> None:
        self.support = support
        self.paths = list(dict.fromkeys(map(str, folders)))
        self.modules: dict[str, ModuleType] = {}
        self._own_names: set[str] = set()
        self._displaced: dict[str, ModuleType] = {}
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
            self._displaced, path = self._take_modules(self._own_names), sys.path[:]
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
                self.modules = self._take_modules(self._own_names)
                sys.modules.update(self._displaced)

    def import_file(self, path: Path, name: str) -> ModuleType:
        """Within ``active``: run the file as the module ``name``."""
        spec = spec_from_file_location(name, path, loader=_Loader(name, str(path), self))
        assert spec and spec.loader
        if "." not in name:
            self._own_names.add(name)
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def import_package(self, folder: Path, name: str) -> None:
        """Within ``active``: make ``name`` this folder, whatever else has that name."""
        if str(folder) in getattr(sys.modules.get(name), "__path__", ()):
            return
        if name not in self._own_names:
            self._own_names.add(name)
            self._displaced |= self._take_modules({name})
        if (folder / "__init__.py").exists():
            self.import_file(folder / "__init__.py", name)
        else:
            sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
            sys.modules[name].__path__.append(str(folder))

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

    def import_late(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """The project's ``__import__``, since a function may import long after it was loaded."""
        top = "" if level else name.partition(".")[0]
        if self.support and top in extensions.NAMES:
            with nullcontext() if top in self.support.is_served else self.active():
                if ours := self.support.extension(name, fromlist or ()):
                    return ours
        if not self._is_active and name == top and name in self.modules:
            known = self.modules[name]  # An import inside `forward` comes at every pass.
            if all(hasattr(known, item) for item in fromlist or ()):
                return known
        is_shared = top in sys.modules and not is_users(sys.modules[top])
        with nullcontext() if is_shared and top not in self._own_names else self.active():
            module = builtins.__import__(name, globals, locals, fromlist, level)
        if self.support and globals:
            return self.support.seen_by(globals.get("__file__"), module)
        return module

    def _shadowed_names(self) -> set[str]:
        """Of the caller's own modules, those of which this project has a namesake."""
        callers = {name for name, m in list(sys.modules.items()) if "." not in name and is_users(m)}
        return {
            name
            for name in callers - {"__main__"}
            for folder in self.paths
            if Path(folder, name).is_dir() or Path(folder, f"{name}.py").is_file()
        }

    @staticmethod
    def _take_modules(packages: set[str]) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
        return {name: sys.modules.pop(name) for name in names}


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, project: Project) -> None:
        super().__init__(name, path)
        self.project = project

    def get_code(self, fullname: str) -> CodeType:
        # Never cached bytecode, which misses an edit of the same length within the same second.
        source = self.get_data(self.path)
        if self.project.support:
            self.project.support.sources[self.path] = decode_source(source)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SyntaxWarning)  # They would come back at every load.
            return self.source_to_code(source, self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self.project.import_late}
        super().exec_module(module)
        if self.project.support:
            self.project.support.redirect_backward_passes(self.path, module)

    def __reduce__(self) -> tuple[Any, ...]:
        return SourceFileLoader, (self.name, self.path)
