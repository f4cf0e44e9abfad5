"""Compiled extensions that users' models import, written in our own `geometry` operations.

Each module here has its original's name, functions and conventions. The projects that get one
hold it in their own variables, so it never enters `sys.modules` under that name.
"""

import builtins
import importlib
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

NAMES = ("pointnet2_ops", "knn_cuda", "pytorch3d", "torch_scatter", "chamfer")

_CUDA_ONLY = ("pointnet2_ops", "knn_cuda")
_COMPILED = (".cu", ".so", ".pyd")


def is_usable(name: str, on_cuda: bool) -> bool:
    """Whether an import would find the original, and it can run on this kind of device."""
    if (spec := find_spec(name)) is None:
        return False
    if on_cuda or name not in _CUDA_ONLY:
        return True
    folders = spec.submodule_search_locations or ()
    return not any(f.suffix in _COMPILED for folder in folders for f in Path(folder).rglob("*"))


def import_ours(name: str, members: Sequence[str]) -> ModuleType:
    """What ``__import__`` gives for ``import name``, or for ``from name import members``."""
    try:
        module = builtins.__import__(f"{__name__}.{name}", fromlist=members or ["__name__"])
    except ModuleNotFoundError:
        raise _not_served(name) from None
    for member in members:
        if member != "*" and not hasattr(module, member):
            raise _not_served(f"{name}.{member}")
    return module if members else importlib.import_module(f"{__name__}.{name.partition('.')[0]}")


def _not_served(name: str) -> ImportError:
    return ImportError(f"pointprobe does not serve {name}; install {name.partition('.')[0]} itself")
