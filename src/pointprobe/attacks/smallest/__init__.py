"""Searches for the smallest change that breaks each cloud, which give whole curves of accuracy."""

from .adding import FewestAdded
from .dropping import FewestDropped
from .moving import SmallestMove

__all__ = ["FewestAdded", "FewestDropped", "SmallestMove"]
