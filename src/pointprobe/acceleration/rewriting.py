"""Running a model's own code, while its costly operations are deferred and done another way.

The code runs as written at every call, branches included. An operation that has a rule returns a
``Deferred`` tensor; any other first has its arguments worked out, and then runs as it is.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .deferred import Deferred, Identities, realised
from .rules import RULES
from .sums import Value

_DESCRIBING = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cuda")),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point),
}
_AUGMENTED = {
    f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "pow", "and", "or")
}
_WRITING = {"__setitem__", *_AUGMENTED}


class Rewriting(TorchFunctionMode):
    """Within the block, and in this thread alone. ``identities`` holds the composed weights."""

    def __init__(self, identities: Identities) -> None:
        super().__init__()
        self.identities = identities
        self.has_gradient = torch.is_grad_enabled()
        # How many modules are running whose code is to run as written.
        self.exemptions = 0

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function in _DESCRIBING:
            return function(*arguments, **keywords)
        rule = RULES.get(function)
        if rule and not self.exemptions and torch.is_grad_enabled() == self.has_gradient:
            result = rule(self.identities, function, *arguments, **keywords)
            if result is not NotImplemented:
                return result
        if arguments and type(arguments[0]) is Deferred and _writes(function, keywords):
            # Other deferred values may yet read the old one.
            copy = arguments[0].value.tensor().clone()
            function(copy, *realised(arguments[1:]), **realised(keywords))
            arguments[0].value = Value.known(copy)
            return arguments[0]
        if function is Tensor.view and type(arguments[-1]) is not torch.dtype:
            function = Tensor.reshape  # Our results lie in memory with their channels last.
        return function(*realised(arguments), **realised(keywords))


def _writes(function: Callable[..., Any], keywords: dict[str, Any]) -> bool:
    name = function.__name__
    is_marked = name.endswith("_") and not name.endswith("__")
    return is_marked or name in _WRITING or keywords.get("inplace", False)
