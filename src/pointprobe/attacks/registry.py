"""The attacks, by name."""

from ..errors import InputError, look_up
from ..user_code import import_object, parse_arguments
from .core.attack import Attack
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
from .suite.standard import Standard

ATTACKS: dict[str, type[Attack]] = {
    attack.name: attack
    for attack in (
        Standard,
        AdvPCPlus,
        AdvPC,
        AdvPCCode,
        Adv3D,
        KNN,
        FGSM,
        IFGM,
        MIFGM,
        PGD,
        APGD,
        CW,
        Tsai,
        GeoA3,
        HiTADV,
        AOF,
        SSAttack,
        SSAOF,
        PFAttack,
        OPS,
        SIAdv,
        SIAdvQuery,
        RandomSearch,
        Noise,
        Saliency,
        Detach,
        Occlusion,
        AddPoints,
        AddPointsHausdorff,
        Attach,
        AddClusters,
        AddObjects,
        TSI,
        CTRI,
        LGGANAttack,
        LearnedAE,
        GANPrior,
    )
}


def parse_attack(text: str) -> Attack:
    """From the command line's form: ``advpc``, ``advpc,gamma=0.5`` or ``mine.py:Class,steps=9``."""
    name, *settings = text.split(",")
    kind = import_object(name) if ":" in name else look_up("attack", name.strip(), ATTACKS)
    if not (isinstance(kind, type) and issubclass(kind, Attack)):
        raise InputError(f"{name} is not a subclass of pointprobe.attacks.Attack")
    return kind(**parse_arguments(settings))
