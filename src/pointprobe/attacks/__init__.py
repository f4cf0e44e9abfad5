"""Attacks propose clouds; one judge enforces the budget and decides success."""

from .adding import AddClusters, AddObjects, AddPoints, Attach
from .adv3d import CW, Adv3D
from .advpc import AdvPC
from .advpc_code import AdvPCCode
from .aof import AOF
from .base import Attack, Task
from .budgets import L2, Budget, Linf, PointL2, Points
from .context import Context
from .dropping import Detach, Occlusion, Saliency
from .gradient import GradientAttack
from .isometry import CTRI, TSI
from .judge import Result
from .knn import KNN
from .learned import GANPrior, LearnedAE, LGGANAttack
from .losses import View
from .noise import Noise
from .plus import AdvPCPlus
from .query import SIAdvQuery
from .registry import ATTACKS
from .standard import Standard
from .steepest import FGSM, IFGM, MIFGM, PGD
from .surface import PFAttack, SIAdv, Tsai
from .transformed import OPS, SSAttack

__all__ = [
    "AOF",
    "ATTACKS",
    "CTRI",
    "CW",
    "FGSM",
    "IFGM",
    "KNN",
    "L2",
    "MIFGM",
    "OPS",
    "PGD",
    "TSI",
    "AddClusters",
    "AddObjects",
    "AddPoints",
    "Adv3D",
    "AdvPC",
    "AdvPCCode",
    "AdvPCPlus",
    "Attach",
    "Attack",
    "Budget",
    "Context",
    "Detach",
    "GANPrior",
    "GradientAttack",
    "LGGANAttack",
    "LearnedAE",
    "Linf",
    "Noise",
    "Occlusion",
    "PFAttack",
    "PointL2",
    "Points",
    "Result",
    "SIAdv",
    "SIAdvQuery",
    "SSAttack",
    "Saliency",
    "Standard",
    "Task",
    "Tsai",
    "View",
]
