"""Modules from clouds to clouds, to put in front of any model."""

from .base import Defense
from .registry import DEFENSES, load_defense
from .sor import SOR
from .srs import SRS

__all__ = ["DEFENSES", "SOR", "SRS", "Defense", "load_defense"]
