"""Reading the tensors of a checkpoint that also holds objects, without making any of those.

Scripts save their options, NumPy arrays and optimisers' factories beside the weights. None is
needed, so none is imported or called, and the NumPy that wrote them makes no difference.
"""

import pickle
import warnings
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import torch

from ..errors import InputError

# All that a state dict is made of, and a part of what `weights_only=True` allows.
_ALLOWED: dict[tuple[str, str], Any] = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch", "Size"): torch.Size,
    **{
        ("torch._utils", name): getattr(torch._utils, name)
        for name in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter")
    },
}


def load_data_only(path: Path) -> tuple[Any, bool]:
    """The file's tensors, containers and numbers, and whether it had objects to leave out."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected pickle protocol|.*TorchScript archive")
        try:
            # This also refuses the TorchScript and tar formats, which bypass any unpickler.
            return torch.load(path, map_location="cpu", weights_only=True), False
        except pickle.UnpicklingError:
            pass
    try:
        return torch.load(path, "cpu", pickle_module=_INERT_PICKLE, weights_only=False), True
    except Exception as error:
        raise InputError("it is damaged, or is not a PyTorch checkpoint") from error


class _Blank(dict[Any, Any]):
    """Takes the place of any other class, function or object. It keeps only a mapping's items."""

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def __call__(self, *_: Any, **__: Any) -> "_Blank":
        return _Blank()

    append = extend = add = __call__
    __hash__ = object.__hash__  # type: ignore[assignment]


class _InertUnpickler(pickle._Unpickler):
    """Python's own version, since only there can single instructions be replaced."""

    stack: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        return _ALLOWED.get((module, name), _Blank)

    def _drop_state(self) -> None:
        """No object's attributes are set, so the file cannot alter even what it may call."""
        self.stack.pop()

    def _load_storage(self) -> None:
        """The old format also refers to classes' source files in this way."""
        reference = self.stack.pop()
        is_storage = reference[0] in ("storage", b"storage")
        self.stack.append(self.persistent_load(reference) if is_storage else _Blank)

    def _refuse(self) -> None:
        raise pickle.UnpicklingError("an instruction that bypasses find_class")

    dispatch: ClassVar[dict[int, Any]] = pickle._Unpickler.dispatch | {
        pickle.BUILD[0]: _drop_state,
        pickle.BINPERSID[0]: _load_storage,
        **dict.fromkeys(pickle.EXT1 + pickle.EXT2 + pickle.EXT4 + pickle.PERSID, _refuse),
    }


_INERT_PICKLE = SimpleNamespace(
    __name__=__name__,
    Unpickler=_InertUnpickler,
    load=lambda file, **options: _InertUnpickler(file, **options).load(),
)
