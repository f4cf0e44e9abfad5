"""Attacks propose clouds; one judge enforces the budget and decides success."""

from .adv3d import Adv3D
from .advpc import AdvPC
from .advpc_code import AdvPCCode
from .base import Attack, Task
from .budgets import L2, Budget, Linf, PointL2
from .gradient import GradientAttack
from .judge import Result
from .knn import KNN
from .losses import View
from .noise import Noise
from .registry import ATTACKS
from .steepest import FGSM, IFGM, MIFGM, PGD

__all__ = [
    "ATTACKS",
    "FGSM",
    "IFGM",
    "KNN",
    "L2",
    "MIFGM",
    "PGD",
    "Adv3D",
    "AdvPC",
    "AdvPCCode",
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
