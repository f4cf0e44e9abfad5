"""Models saved with their code: TorchScript and ``torch.export`` files."""

import pickle
import re
import zipfile
from pathlib import Path

import torch
from torch import nn

from ..errors import InputError
from ..files import reading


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
            return torch.export.load(file).module()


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
    """``torch.export.load`` unpickles whatever it finds, so look first."""
    for name in archive.namelist():
        with archive.open(name) as member:
            if name.endswith("_config.json") and re.search(rb'"use_pickle":\s*true', member.read()):
                raise InputError("it holds pickled objects, which could run code")
            if name.endswith(".pt") and archive.getinfo(name).file_size:
                try:
                    torch.load(member, weights_only=True)
                except pickle.UnpicklingError as error:
                    raise InputError("it holds pickled objects, which could run code") from error
