"""Common corruptions: what sensors and preprocessing do to a cloud, with no attacker."""

from .applying import corrupt
from .registry import BENCHMARKS, CORRUPTIONS

__all__ = ["BENCHMARKS", "CORRUPTIONS", "corrupt"]
