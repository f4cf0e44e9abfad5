"""The attacks, by name."""

from ..errors import InputError, look_up
from ..user_code import import_object, parse_arguments
from .adding import AddClusters, AddObjects, AddPoints, Attach
from .adv3d import CW, Adv3D
from .advpc import AdvPC
from .advpc_code import AdvPCCode
from .aof import AOF
from .base import Attack
from .dropping import Detach, Occlusion, Saliency
from .isometry import CTRI, TSI
from .knn import KNN
from .learned import GANPrior, LearnedAE, LGGANAttack
from .noise import Noise
from .plus import AdvPCPlus
from .query import SIAdvQuery
from .standard import Standard
from .steepest import FGSM, IFGM, MIFGM, PGD
from .surface import PFAttack, SIAdv, Tsai
from .transformed import OPS, SSAttack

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
        CW,
        Tsai,
        AOF,
        SSAttack,
        PFAttack,
        OPS,
        SIAdv,
        SIAdvQuery,
        Noise,
        Saliency,
        Detach,
        Occlusion,
        AddPoints,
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
