"""What is done in place of each operation. A rule that returns ``NotImplemented`` lets it run."""

from . import arithmetic, gathers, layers, reductions, views  # noqa: F401
from .registry import RULES

__all__ = ["RULES"]
