"""The tensor that the model's code holds in place of one that has not been worked out."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .maps import Map
from .sums import Sum, Term, Value, compact


class Deferred(Tensor):
    """It has a shape, a type and a device, but no memory."""

    value: Value
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def of(cls, value: Value, like: Tensor, dtype: torch.dtype | None = None) -> "Deferred":
        tensor = Tensor._make_wrapper_subclass(
            cls, value.shape, dtype=dtype or like.dtype, device=like.device
        )
        tensor.value = value
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise NotImplementedError(f"compiled code gave a deferred tensor to {function}")


def value_of(tensor: Tensor) -> Value:
    return tensor.value if type(tensor) is Deferred else Value.known(tensor)


def realised(item: Any) -> Any:
    """With real tensors in place of deferred ones, also inside plain containers."""
    kind = type(item)
    if kind is Deferred:
        return item.value.tensor()
    if kind is tuple or kind is list:
        return kind([realised(part) for part in item])
    return {key: realised(part) for key, part in item.items()} if kind is dict else item


def through_mode(item: Any) -> Any:
    """As ``realised``, from the model's own code, where our operations would be deferred too."""
    return tree_map_only(Deferred, lambda tensor: tensor.view_as(tensor), item)


class Identities(dict[tuple[int, torch.device], Map]):
    """The identity map for each width and device, from which all of a model's maps descend."""

    def __missing__(self, key: tuple[int, torch.device]) -> Map:
        return self.setdefault(key, Map.identity(*key))

    def as_sum(self, tensor: Tensor, channel: int) -> Sum:
        """Its own form, if that has these channels and no activation; or else a single term."""
        form = value_of(tensor).form
        if form and form.channel == channel and form.slope == 1:
            return form
        return self.as_one_term(tensor, channel)

    def as_one_term(self, tensor: Tensor, channel: int) -> Sum:
        value = value_of(tensor)
        rows = value if value.is_pending else Value.known(compact(value.tensor(), channel))
        return Sum(value.shape, channel, (Term(rows, self[value.shape[channel], tensor.device]),))
