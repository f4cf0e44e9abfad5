"""A copy of a model that shares its weights, and in whose code some functions are exchanged.

Neither the model nor any module of the user's is changed. The copy's classes derive from the
model's, and its functions look their global names up in dictionaries of their own.
"""

import copy
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

from ..user_code.redirection import Redirected
from .deferred import through_mode

# Gets a function of the model's, and its copy, and gives what is to be called in their place.
Exchange = Callable[[FunctionType, FunctionType], Callable[..., Any]]
_NEVER_COPIED = {"pointprobe", "torch", "numpy", "scipy", "numba", *sys.stdlib_module_names}


def twin_of(model: Any, exchange: Exchange) -> tuple[Any, list[nn.Module]]:
    """The copy of a module or a function, and all of the modules within that copy."""
    copier = _Copier(exchange)
    return copier.copy(model), copier.modules


def _is_copied(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] not in _NEVER_COPIED


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


class _Copier:
    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.modules: list[nn.Module] = []
        # Each by the id of its original.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._globals: dict[int, dict[str, Any]] = {}
        self._deep_copies: dict[int, Any] = {}
        self._classes: dict[type, type] = {}

    def copy(self, item: Any) -> Any:
        if id(item) not in self._copies:
            self._copies[id(item)] = self._made(item), item
        return self._copies[id(item)][0]

    def _made(self, item: Any) -> Any:
        owner = getattr(item, "__self__", None) if isinstance(item, MethodType) else item
        if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
            return _with_real_arguments(item)
        if isinstance(item, nn.Module):
            return self._module(item)
        if isinstance(item, Redirected):
            return Redirected(self.copy(item.__wrapped__), item.device)
        if isinstance(item, MethodType) and isinstance(owner, nn.Module):
            return MethodType(self.copy(item.__func__), self.copy(owner))
        if isinstance(item, FunctionType) and _is_copied(item.__globals__.get("__name__")):
            return self._function(item)
        if isinstance(item, staticmethod):
            return staticmethod(self.copy(item.__func__))
        if isinstance(item, ModuleType) and _is_copied(item.__name__):
            view = ModuleType(item.__name__)
            vars(view)["__getattr__"] = lambda name: self.copy(getattr(item, name))
            return view
        return item

    def _module(self, root: nn.Module) -> nn.Module:
        shared: dict[int, Any] = {
            id(tensor): tensor for tensor in (*root.parameters(), *root.buffers())
        }
        for module in root.modules():  # Code is copied below, and results of calls not at all.
            own = vars(module).values()
            shared |= {id(x): x for x in own if isinstance(x, Redirected | torch.Tensor)}
        self._deep_copies |= shared
        twin = copy.deepcopy(root, self._deep_copies)
        pairs = zip(root.modules(), twin.modules(), strict=True)
        fresh = [(old, new) for old, new in pairs if id(old) not in self._copies]
        self._copies |= {id(old): (new, old) for old, new in fresh}
        for old, new in fresh:
            self.modules.append(new)
            new.__class__ = self._class(type(old))
            for name, value in vars(old).items():
                if isinstance(value, FunctionType | MethodType | Redirected):
                    vars(new)[name] = self.copy(value)
        return twin

    def _class(self, kind: type) -> type:
        if kind not in self._classes:
            inherited = {k: v for base in reversed(kind.__mro__) for k, v in vars(base).items()}
            methods = {
                name: self.copy(method)
                for name, method in inherited.items()
                if isinstance(method, FunctionType | staticmethod) and not name.startswith("__")
            }
            own = {name: new for name, new in methods.items() if new is not inherited[name]}
            self._classes[kind] = type(kind.__name__, (kind,), own) if own else kind
        return self._classes[kind]

    def _function(self, function: FunctionType) -> Callable[..., Any]:
        theirs, cells = function.__globals__, function.__closure__ or ()
        ours = self._globals.setdefault(id(theirs), dict(theirs))
        own_cells = tuple(CellType() for _ in cells)
        twin = FunctionType(function.__code__, ours, None, function.__defaults__, own_cells)
        twin.__kwdefaults__ = function.__kwdefaults__
        exchanged = self.exchange(function, twin)
        self._copies[id(function)] = exchanged, function  # It may refer to itself.
        for own, cell in zip(own_cells, cells, strict=True):
            own.cell_contents = self.copy(cell.cell_contents)
        for name in theirs.keys() & set(_global_names(function.__code__)):
            ours[name] = self.copy(theirs[name])
        return exchanged


def _with_real_arguments(function: Any) -> Any:
    """For a custom autograd function or its ``apply``, which would not link a deferred tensor."""

    def call(apply: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        return apply(*through_mode(arguments), **through_mode(keywords))

    if isinstance(function, MethodType):
        return partial(call, function)
    apply = staticmethod(partial(call, function.apply))
    return type(function.__name__, (function,), {"apply": apply})
