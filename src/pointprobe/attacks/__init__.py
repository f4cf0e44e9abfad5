"""Attacks propose clouds; one judge enforces the budget and decides success."""

from .adv3d import Adv3D
from .advpc import AdvPC
from .base import Attack, Task
from .budgets import L2, Budget, Linf, PointL2
from .gradient import GradientAttack
from .judge import Result
from .knn import KNN
from .losses import View
from .noise import Noise
from .registry import ATTACKS

__all__ = [
    "ATTACKS",
    "KNN",
    "L2",
    "Adv3D",
    "AdvPC",
    "Attack",
    "Budget",
    "GradientAttack",
    "Linf",
    "Noise",
    "PointL2",
    "Result",
    "Task",
    "View",
]
