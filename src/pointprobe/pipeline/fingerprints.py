"""A digest of all the code and values that can be reached from an object in memory.

It serves code from a file, a script or a notebook alike. Code that is installed is known by its
name and its file, and ours and PyTorch's by their names alone.
"""

import hashlib
import inspect
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..user_code.project import is_installed, is_users
from .reads import file_digest

Route = tuple[Any, ...]
_PLAIN = str | bytes | int | float | complex | range | slice | None
_NAMED = PurePath | Enum | np.generic | np.dtype | torch.dtype | re.Pattern
_KNOWN_BY_VERSION = {"pointprobe", "torch", "numpy", *sys.stdlib_module_names}
_STANDARD_RECORDS = ("Namespace", "SimpleNamespace")
# How far the attributes of a library's own objects are followed.
_LIBRARY_DEPTH = 3
_MODULE_PARTS = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")


class Fingerprint(NamedTuple):
    sha256: str
    has_users_code: bool


def fingerprint(part: Any, exercise: Callable[[], object] | None = None) -> Fingerprint:
    """What a call of ``exercise`` changes in ``part`` is a log or a counter: it is left out."""
    walk = _Walk(part)
    before = walk.facts
    if exercise:
        exercise()
        walk = _Walk(part)
    after = walk.facts
    volatile = {route for route, fact in after.items() if before.get(route, ...) != fact}
    digest = hashlib.sha256()
    for route, fact in after.items():
        if not (volatile and any(route[:end] in volatile for end in range(len(route) + 1))):
            digest.update(repr((route, fact)).encode())
    return Fingerprint(digest.hexdigest()[:32], walk.has_users_code)


class _Walk:
    def __init__(self, root: Any) -> None:
        self.facts: dict[Route, Any] = {}
        self.has_users_code = False
        seen: dict[int, tuple[Route, Any]] = {}
        pending: deque[tuple[Route, Any, int]] = deque([((), root, 0)])
        while pending:
            route, value, depth = pending.popleft()
            if id(value) in seen:
                self.facts[route] = seen[id(value)][0]
                continue
            if not isinstance(value, _PLAIN | _NAMED | tuple | frozenset | CodeType):
                seen[id(value)] = route, value
            self.facts[route] = _fact(value)
            is_inside_library = _is_library_object(value)
            if not (is_inside_library and depth == _LIBRARY_DEPTH):
                inner = depth + 1 if is_inside_library else depth
                pending += [((*route, key), part, inner) for key, part in self._parts(value)]

    def _parts(self, value: Any) -> Iterator[tuple[Any, Any]]:
        if isinstance(value, _PLAIN | _NAMED | Tensor | np.ndarray | set | frozenset):
            return
        if isinstance(value, CodeType):
            yield from enumerate(value.co_consts)
        elif isinstance(value, ModuleType):
            if is_users(value) and value.__name__ != "__main__":
                yield from _public(vars(value))
        elif isinstance(value, FunctionType | type):
            if _is_users_code(value):
                self.has_users_code = True
                yield from (
                    _function_parts(value)
                    if isinstance(value, FunctionType)
                    else _class_parts(value)
                )
            elif isinstance(value, FunctionType) and hasattr(value, "__wrapped__"):
                yield "wrapped", value.__wrapped__
        elif isinstance(value, partial):
            yield from {"function": value.func, "given": (value.args, value.keywords)}.items()
        elif inspect.ismethod(value):
            yield from {"function": value.__func__, "self": value.__self__}.items()
        elif isinstance(value, property | cached_property):
            yield "function", value.fget if isinstance(value, property) else value.func
        elif isinstance(value, torch.jit.ScriptModule | torch.fx.GraphModule):
            self.has_users_code = True
            yield from value.state_dict().items()
        else:
            yield from _object_parts(value)


def _fact(value: Any) -> Any:
    """What a value holds itself, apart from its parts."""
    if isinstance(value, _PLAIN | _NAMED):
        return repr(value)
    if isinstance(value, Tensor | np.ndarray):
        return _array_fact(value)
    if isinstance(value, set | frozenset):
        return sorted(repr(_fact(item)) for item in value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names
    if isinstance(value, torch.jit.ScriptModule):
        return re.sub(r"___torch_mangle_\d+|#.*", "", str(getattr(value, "inlined_graph", "")))
    if isinstance(value, torch.fx.GraphModule):
        return value.code
    if isinstance(value, ModuleType):
        return None if is_users(value) else (value.__name__, _library_file(value.__name__))
    if isinstance(value, type) or inspect.isroutine(value) or isinstance(value, np.ufunc):
        home = getattr(value, "__module__", None) or "builtins"
        name = getattr(value, "__name__", None)
        return None if _is_users_code(value) else (home, name, _library_file(home))
    return len(value) if isinstance(value, Mapping | list | tuple | deque) else None


def _array_fact(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        content = repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
    elif value.is_meta or nn.parameter.is_lazy(value):
        return None
    else:
        dense = value.dequantize() if value.is_quantized else value.detach().to_dense()
        content = dense.cpu().contiguous().flatten().view(torch.uint8).numpy()
    return tuple(value.shape), str(value.dtype), hashlib.sha256(content).hexdigest()


def _library_file(module: str) -> str | None:
    if module.partition(".")[0] in _KNOWN_BY_VERSION:
        return None
    return file_digest(getattr(sys.modules.get(module), "__file__", None) or "")


def _is_users_code(value: Any) -> bool:
    if isinstance(value, FunctionType):
        file = value.__code__.co_filename
        if not file.startswith("<"):
            return not is_installed(file)
    elif not isinstance(value, type):
        return False
    home = value.__module__ or ""
    if home.partition(".")[0] in _KNOWN_BY_VERSION - {"__main__"}:
        # A class that was made by `exec` says that it is built in.
        return home == "builtins" and any(map(inspect.isfunction, vars(value).values()))
    return home == "__main__" or home not in sys.modules or is_users(sys.modules[home])


def _is_library_object(value: Any) -> bool:
    is_container = isinstance(
        value, nn.Module | Mapping | list | tuple | deque | partial | CodeType
    )
    is_code = isinstance(value, type | ModuleType) or inspect.isroutine(value)
    is_ours = type(value).__module__.startswith("pointprobe")
    return not (is_container or is_code or is_ours or _is_users_code(type(value)))


def _public(names: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [(name, names[name]) for name in sorted(names) if not name.startswith("__")]


def _function_parts(function: FunctionType) -> Iterator[tuple[Any, Any]]:
    yield "code", function.__code__
    yield "defaults", (function.__defaults__, function.__kwdefaults__)
    yield from ((("attribute", name), part) for name, part in _public(vars(function)))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # Not assigned yet.
            yield ("closure", name), cell.cell_contents
    codes = list(_nested(function.__code__))
    names = sorted({name for code in codes for name in code.co_names})
    for name in names:
        if name in function.__globals__ and not name.startswith("__"):
            yield ("global", name), function.__globals__[name]
    if {"environ", "getenv"} & set(names):
        texts = {text for code in codes for text in code.co_consts if isinstance(text, str)}
        yield "environment", {name: os.environ[name] for name in sorted(texts & set(os.environ))}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _class_parts(kind: type) -> Iterator[tuple[Any, Any]]:
    yield "bases", kind.__bases__
    for name, member in sorted(vars(kind).items()):
        member = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        if name.startswith(("__", "_abc_", "model_config")):
            if isinstance(member, FunctionType) and _is_users_code(member):
                yield name, member
        else:
            yield name, member


def _object_parts(value: Any) -> Iterator[tuple[Any, Any]]:
    kind = type(value)
    if isinstance(value, Mapping) and value is not os.environ and value is not sys.modules:
        for place, (key, item) in enumerate(list(value.items())):
            yield ("item", repr(key) if isinstance(key, _PLAIN | _NAMED | tuple) else place), item
    elif isinstance(value, list | tuple | deque):
        yield from enumerate(value)
    if kind.__module__ in sys.stdlib_module_names - {"__main__"} and not _is_users_code(kind):
        if hasattr(value, "__wrapped__"):
            yield "wrapped", value.__wrapped__
        if kind.__name__ not in _STANDARD_RECORDS:
            return
    yield "class", kind
    attributes = dict(getattr(value, "__dict__", {}))
    attributes |= {name: getattr(value, name, None) for name in getattr(kind, "__slots__", ())}
    if isinstance(value, nn.Module):
        for name in _MODULE_PARTS:  # A hook's key is a number that differs between processes.
            yield name, list(attributes[name].values())
        attributes = {name: part for name, part in attributes.items() if name not in _MODULE_OWN}
    is_foreign = not (_is_users_code(kind) or kind.__module__.startswith("pointprobe"))
    for name, part in _public(attributes):
        if not (is_foreign and name.startswith("_")):
            yield name, part


_MODULE_OWN = frozenset(vars(nn.Module()))
