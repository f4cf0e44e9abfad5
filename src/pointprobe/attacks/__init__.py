"""Attacks propose clouds; one judge enforces the budget and decides success."""

from .core.attack import Attack
from .core.budgets import L2, Budget, Linf, PointL2, Points
from .core.criteria import Criterion, Targeted, Untargeted
from .core.judge import Result
from .core.point_criteria import Hide, LowerIoU
from .core.task import Task
from .engine.context import Context
from .engine.gradient import GradientAttack
from .engine.iterative import IterativeAttack
from .engine.updates import Update
from .engine.views import View
from .methods.adding import AddClusters, AddObjects, AddPoints, AddPointsHausdorff, Attach
from .methods.adv3d import CW, Adv3D
from .methods.advpc import AdvPC
from .methods.advpc_code import AdvPCCode
from .methods.advpc_plus import AdvPCPlus
from .methods.aof import AOF
from .methods.apgd import APGD
from .methods.dropping import Detach, Occlusion, Saliency
from .methods.geoa3 import GeoA3
from .methods.hit_adv import HiTADV
from .methods.isometry import CTRI, TSI
from .methods.knn import KNN
from .methods.learned import GANPrior, LearnedAE, LGGANAttack
from .methods.noise import Noise
from .methods.query import SIAdvQuery
from .methods.random_search import RandomSearch
from .methods.steepest import FGSM, IFGM, MIFGM, PGD
from .methods.surface import PFAttack, SIAdv, Tsai
from .methods.transformed import OPS, SSAOF, SSAttack
from .registry import ATTACKS
from .suite.standard import Standard

__all__ = [
    "AOF",
    "APGD",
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
    "SSAOF",
    "TSI",
    "AddClusters",
    "AddObjects",
    "AddPoints",
    "AddPointsHausdorff",
    "Adv3D",
    "AdvPC",
    "AdvPCCode",
    "AdvPCPlus",
    "Attach",
    "Attack",
    "Budget",
    "Context",
    "Criterion",
    "Detach",
    "GANPrior",
    "GeoA3",
    "GradientAttack",
    "HiTADV",
    "Hide",
    "IterativeAttack",
    "LGGANAttack",
    "LearnedAE",
    "Linf",
    "LowerIoU",
    "Noise",
    "Occlusion",
    "PFAttack",
    "PointL2",
    "Points",
    "RandomSearch",
    "Result",
    "SIAdv",
    "SIAdvQuery",
    "SSAttack",
    "Saliency",
    "Standard",
    "Targeted",
    "Task",
    "Tsai",
    "Untargeted",
    "Update",
    "View",
]
