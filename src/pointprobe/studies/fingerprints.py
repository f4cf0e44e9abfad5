"""Digests of the user's own code, wherever it was written: in a file, a script or a notebook."""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..models.weights import weights_digest

_LIBRARIES = ("pointprobe", "torch", "builtins")


def code_digest(part: Any) -> str | None:
    """Of a function or an object's class, with what it uses from its own module and closures.

    Ours and PyTorch's are known by their versions, and have none.
    """
    code = part if inspect.isroutine(part) else type(part)
    home = getattr(code, "__module__", None) or "builtins"
    if home.partition(".")[0] in _LIBRARIES:
        return None
    return hashlib.sha256(repr(list(_facts(code, home, set()))).encode()).hexdigest()[:32]


def _facts(value: Any, home: str, seen: set[int]) -> Iterator[Any]:
    if isinstance(value, str | bytes | int | float | None):
        yield value
    elif isinstance(value, Tensor | np.ndarray):
        array = value.float().numpy(force=True) if isinstance(value, Tensor) else value
        yield hashlib.sha256(array.tobytes()).hexdigest()
    elif id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, nn.Module):
            yield weights_digest(value)
        for inner in _parts(value, home):
            yield from _facts(inner, home, seen)


def _parts(value: Any, home: str) -> Iterator[Any]:
    """Lists and dicts are left out, as code keeps logs and caches in them."""
    if isinstance(value, tuple):
        yield from value
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, value.co_consts)
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif getattr(value, "__module__", None) != home:
        return
    elif isinstance(value, FunctionType):
        yield from (value.__code__, value.__defaults__)
        yield from (value.__globals__.get(name) for name in _names(value.__code__))
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # Not assigned yet.
                yield cell.cell_contents
    elif inspect.isclass(value):
        yield from value.__bases__
        yield from (member for member in vars(value).values() if inspect.isfunction(member))
    else:
        yield type(value)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
