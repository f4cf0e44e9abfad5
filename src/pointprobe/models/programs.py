"""Models saved with their code: TorchScript and ``torch.export`` files."""

import copy
import io
import json
import re
import zipfile
from pathlib import Path
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.export.passes import move_to_device_pass

from ..errors import InputError
from ..files import reading

_RAW_TENSOR = r"(weight|tensor)_\d+"
# The members of an exported program that PyTorch reads as text or as a tensor's bytes.
_NEVER_UNPICKLED = (
    r"version|serialized_exported_program\.json|extra_files/.*|[^/]+/"
    r"(archive_format|archive_version|byteorder|\.data/[^/]+|models/[^/]+\.json|extra/.*"
    rf"|data/(weights|constants)/{_RAW_TENSOR})"
)
# The program from which each module was made, since only a program can change its device.
_exported: WeakKeyDictionary[nn.Module, torch.export.ExportedProgram] = WeakKeyDictionary()


def load_program(path: Path) -> nn.Module | None:
    """The module in a TorchScript or ``torch.export`` file, or None for any other file."""
    with reading(path):
        if not zipfile.is_zipfile(path):
            return None
        with zipfile.ZipFile(path) as archive:
            names = [name.partition("/")[2] or name for name in archive.namelist()]
            if "constants.pkl" in names:
                return torch.jit.load(path, map_location="cpu")
            if not {"archive_format", "serialized_exported_program.json"} & set(names):
                return None
            _refuse_pickles(archive)
        with path.open("rb") as file:
            return _module_of(torch.export.load(file))


def moved_module(module: nn.Module, device: str) -> nn.Module:
    """``module.to(device)``; but a new module for a program, whose graph names devices too."""
    if module not in _exported:
        return module.to(device)
    moved = _module_of(move_to_device_pass(copy.deepcopy(_exported[module]), device))
    moved.load_state_dict(module.state_dict())
    return moved


def _module_of(program: torch.export.ExportedProgram) -> nn.Module:
    module = program.module()
    _exported[module] = program
    return module


def fixed_sizes(program: nn.Module) -> dict[str, int]:
    """The batch size and point count that an exported program has built in, if it has."""
    if not isinstance(program, torch.fx.GraphModule):
        return {}
    first = next(node for node in program.graph.nodes if node.op == "placeholder")
    batch, *rest = first.meta["val"].shape
    counts = [size for size in rest if isinstance(size, int) and size not in (3, 6)]
    sizes = {"points": counts[0]} if counts else {}
    return sizes | ({"batch_size": batch} if isinstance(batch, int) and len(rest) == 2 else {})


def _refuse_pickles(archive: zipfile.ZipFile) -> None:
    """``torch.export.load`` unpickles what it finds, whatever its name, so look at it all first."""
    for entry in archive.infolist():
        if entry.file_size and not _holds_only_data(entry.filename, archive.read(entry)):
            raise InputError("it holds pickled objects, which could run code")


def _holds_only_data(name: str, content: bytes) -> bool:
    if name.endswith("_config.json"):
        return all(
            not payload["use_pickle"] and re.fullmatch(_RAW_TENSOR, payload["path_name"])
            for payload in json.loads(content)["config"].values()
        )
    if re.fullmatch(_NEVER_UNPICKLED, name):
        return True
    try:
        torch.load(io.BytesIO(content), weights_only=True)
    except Exception:  # Whatever is not plain tensors, however that shows.
        return False
    return True
