"""The table of rules. Each gets the ``Identities``, the operation, and then its arguments."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import torch
from torch import Tensor

from ..deferred import Deferred
from ..sums import Value

Rule = Callable[..., Any]
RULES: dict[Any, Rule] = {}


def rule_for(*functions: Any) -> Callable[[Rule], Rule]:
    """A call whose arguments do not fit the rule's own is left alone."""

    def register(rule: Rule) -> Rule:
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            try:
                return rule(*arguments, **keywords)
            except TypeError:
                try:
                    signature(rule).bind(*arguments, **keywords)
                except TypeError:
                    return NotImplemented
                raise

        RULES.update(dict.fromkeys(functions, guarded))
        return rule

    return register


def is_float32(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype == torch.float32 and x.numel() > 0


def is_pending(x: Any) -> bool:
    return type(x) is Deferred and x.value.is_pending


def result(value: Value, first: Tensor, *, in_place: bool = False) -> Any:
    """What an operation on ``first`` returns."""
    if not in_place:
        return Deferred.of(value, first)
    if type(first) is not Deferred or value.shape != first.shape:
        return NotImplemented
    first.value = value
    return first
