"""Modules from clouds to clouds, to put in front of any model."""

from .base import Defense
from .learned import DUPNet, Reconstruction
from .lowpass import LowPass
from .pointcvar import PointCVaR
from .registry import DEFENSES, load_defense
from .sor import SOR
from .srs import SRS

__all__ = [
    "DEFENSES",
    "SOR",
    "SRS",
    "DUPNet",
    "Defense",
    "LowPass",
    "PointCVaR",
    "Reconstruction",
    "load_defense",
]
