"""What a model's code is given in place of what this machine lacks, and the record of it."""

import re
from collections.abc import Sequence
from types import ModuleType

import torch

from . import extensions, torch_view
from .redirection import Redirected


class Support:
    """For all the projects from which one model is built, to run on ``device``."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        # The text of each file that was imported, by its path.
        self.sources: dict[str, str] = {}
        # For each extension that was imported, whether it is ours that it got.
        self.is_served: dict[str, bool] = {}

    @property
    def served(self) -> list[str]:
        return sorted(name for name, is_ours in self.is_served.items() if is_ours)

    @property
    def expects_cuda(self) -> bool:
        """Whether the code names CUDA, or has imported a real compiled extension."""
        return self.mentions("cuda") or not all(self.is_served.values())

    def mentions(self, word: str) -> bool:
        return any(re.search(rf"\b{re.escape(word)}\b", text) for text in self.sources.values())

    def extension(self, name: str, members: Sequence[str]) -> ModuleType | None:
        """Our version of the module, unless the original can be used. Its project is active."""
        top = name.partition(".")[0]
        if top not in self.is_served:
            self.is_served[top] = not extensions.is_usable(top, self.device.type == "cuda")
        return extensions.import_ours(name, members) if self.is_served[top] else None

    def seen_by(self, file: str, module: ModuleType) -> ModuleType:
        if self.device.type == "cuda":
            return module
        return torch_view.seen_by(self.sources.get(file, ""), module)

    def redirect_backward_passes(self, file: str, module: ModuleType) -> None:
        """Those that a file writes itself run after the model's own call has ended."""
        if "cuda" not in self.sources[file]:
            return
        for value in list(vars(module).values()):
            is_function = isinstance(value, type) and issubclass(value, torch.autograd.Function)
            if is_function and value.__module__ == module.__name__ and "backward" in vars(value):
                value.backward = staticmethod(Redirected(value.backward))
