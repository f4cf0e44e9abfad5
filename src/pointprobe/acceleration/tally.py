"""A measure of a forward pass's work that, unlike a clock, is the same every time."""

from math import prod
from typing import Any
from weakref import finalize

import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# A call takes about as long as writing and reading this many items.
_ITEMS_A_CALL = 2000
# And an item about as long as this many terms of a product.
_TERMS_AN_ITEM = 50
_LAYERS = {F.linear, F.conv1d, F.conv2d}


class Tally(TorchFunctionMode):
    """Counts the torch calls within the block, and the items of the new tensors that they make.

    ``peak`` is the most items that those tensors held at once.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls = self.items = self.terms = self.peak = self._held = 0
        self.has_drawn = False

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*arguments, **keywords or {})
        if type(result) is Tensor:
            self.calls += 1
            is_view = result._base is not None or function is Tensor.detach
            is_same = arguments and result is arguments[0]
            if not (is_view or is_same):
                self.items += result.numel()
                self._hold(result.numel())
                finalize(result.untyped_storage(), self._hold, -result.numel())
            if function in _LAYERS and len(arguments) > 1:
                self.terms += result.numel() * prod(arguments[1].shape[1:])
        return result

    def _hold(self, items: int) -> None:
        self._held += items
        self.peak = max(self.peak, self._held)

    @property
    def products(self) -> int:
        """The part of ``work`` that is in PyTorch's own linear layers."""
        return self.terms // _TERMS_AN_ITEM

    @property
    def work(self) -> int:
        """In items."""
        return self.items + _ITEMS_A_CALL * self.calls + self.products
