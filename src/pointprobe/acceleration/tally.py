"""A measure of a forward pass's work that, unlike a clock, is the same every time."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

# A call takes about as long as writing and reading this many items.
_ITEMS_A_CALL = 2000


class Tally(TorchFunctionMode):
    """Counts the torch calls within the block, and the items of the new tensors that they make."""

    def __init__(self) -> None:
        super().__init__()
        self.calls = self.items = 0

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*arguments, **keywords or {})
        if type(result) is Tensor:
            self.calls += 1
            is_view = result._base is not None or function is Tensor.detach
            is_same = arguments and result is arguments[0]
            self.items += 0 if is_view or is_same else result.numel()
        return result

    @property
    def cost(self) -> int:
        return self.items + _ITEMS_A_CALL * self.calls
