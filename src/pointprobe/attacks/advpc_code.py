"""AdvPC as its authors' code runs it, which differs from their paper."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from pydantic import Field

from .advpc import AdvPC
from .base import Task
from .gradient import PenaltyName
from .losses import View


class AdvPCCode(AdvPC):
    """As its authors' code has it: an L2 penalty, margins of zero, and both views or nothing."""

    name = "advpc-code"

    penalty: PenaltyName | None = "l2"
    bisect_penalty: bool = False
    relaxation: float = Field(default=0.5, gt=0, le=1)
    smallest_by: Literal["penalty", "budget"] = "budget"
    projection: Literal["step", "forward"] = "forward"
    needs_every_view: bool = True

    @contextmanager
    def views(self, task: Task) -> Iterator[list[View]]:
        with super().views(task) as (direct, *rebuilt):
            if task.targets is not None:
                direct = direct._replace(kappa=0)
            yield [direct, *(view._replace(kappa=0) for view in rebuilt)]
