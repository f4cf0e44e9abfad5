"""Gradients through the steps of a model that stop them (Athalye et al. 2018).

The model's outputs stay exactly as they are. In the backward pass, rounding counts as the identity,
and `detach`, `.data` and `no_grad` as nothing.
"""

import sys
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..core.task import Logits, Task

_STEPS = {"round", "floor", "ceil", "trunc", "fix", "sign", "floor_divide", "__floordiv__"}
_TORCH, _OURS = str(Path(torch.__file__).parent), str(Path(__file__).parents[2])


class _StraightThrough(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords, name = keywords or {}, function.__name__
        name = function.__self__.__name__ if name == "__get__" else name
        if name == "_set_grad_enabled" and _is_the_models(sys._getframe(1)):
            return function(arguments[0] or torch.is_grad_enabled())
        x = arguments[0] if arguments else None
        is_changed = name in _STEPS or name in ("detach", "data", "numpy")
        if not (is_changed and torch.is_tensor(x) and _is_the_models(sys._getframe(1))):
            return function(*arguments, **keywords)
        if name in ("detach", "data"):
            return x.view_as(x)
        result = function(x.detach(), *arguments[1:], **keywords)
        if name == "numpy" or not x.requires_grad:
            return result
        smooth = x / arguments[1] if "div" in name else x
        return result + (smooth - smooth.detach())


def _is_the_models(frame: FrameType | None) -> bool:
    """Whether the call is the user's. Our own kernels detach, and supply their gradients."""
    while frame and (
        frame.f_code.co_filename.startswith(_TORCH) or frame.f_code.co_name == "__torch_function__"
    ):
        frame = frame.f_back
    return frame is not None and not frame.f_code.co_filename.startswith(_OURS)


def straight_through(task: Task) -> Task:
    def repaired(logits: Logits, points: Tensor, seed: int) -> Tensor:
        if not points.requires_grad:
            return logits(points)
        with _StraightThrough():
            return logits(points)

    return replace(task, through=repaired)
