"""`torch` as a project sees it away from CUDA, for the calls that a `Redirection` cannot see.

The real module is never patched: the project's own import statements are given this one.
"""

import re
from contextlib import nullcontext
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

_USES = re.compile(r"torch\.(cuda|load|set_default_)|from torch import .*\b(cuda|load)\b")
_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


def seen_by(source: str, module: ModuleType) -> ModuleType:
    """What a file with this source gets when it imports ``module``."""
    if module not in (torch, torch.cuda) or not _USES.search(source):
        return module
    return _torch_view() if module is torch else _torch_view().cuda


class _TensorType(type):
    """Of ``torch.cuda.FloatTensor`` and its kin, which are called, and used as types."""

    is_cuda = True
    dtype: torch.dtype

    def __call__(cls, *arguments: Any, device: Any = None) -> Tensor:
        return getattr(torch, cls.__name__)(*arguments).cuda()

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Tensor) and value.dtype == cls.dtype


def _load(file: Any, map_location: Any = None, *arguments: Any, **keywords: Any) -> Any:
    return torch.load(file, "cpu", *arguments, **keywords)


def _do_nothing(*_: Any, **__: Any) -> None:
    pass


def _unless_cuda(setter: Any, value: Any) -> None:
    if "cuda" not in str(value) and not isinstance(value, _TensorType):
        setter(value)


def _view(module: ModuleType, **changes: Any) -> ModuleType:
    view = ModuleType(module.__name__)
    vars(view).update(vars(module), __getattr__=partial(getattr, module), **changes)
    return view


@cache
def _torch_view() -> ModuleType:
    names = [f"{kind}Tensor" for kind in _TYPES]
    cuda = _view(
        torch.cuda,
        **{name: _TensorType(name, (), {"dtype": getattr(torch, name).dtype}) for name in names},
        set_device=_do_nothing,
        synchronize=_do_nothing,
        current_device=lambda: 0,
        device=lambda device: nullcontext(),
    )
    return _view(
        torch,
        cuda=cuda,
        load=_load,
        set_default_device=partial(_unless_cuda, torch.set_default_device),
        set_default_tensor_type=partial(_unless_cuda, torch.set_default_tensor_type),
    )
