"""The architectures, by name."""

from collections.abc import Callable

from .autoencoder import AutoEncoder, BoxedAutoEncoder
from .dgcnn import DGCNN
from .gan import GAN, compact_gan, paper_gan
from .ldgcnn import LDGCNN
from .lggan import LGGAN
from .network import Network
from .pct import PCT
from .pointnet import PointNet
from .pointnet2 import PointNet2MSG, PointNet2SSG
from .priors import LatentGAN, RawGAN
from .punet import PUNet
from .robust import Robust
from .segmenter import PointNet2Segmenter

# Each is built from the number of classes, and any keyword arguments of its own.
CLASSIFIERS: dict[str, Callable[..., Network]] = {
    "pointnet": PointNet,
    "pointnet2-ssg": PointNet2SSG,
    "pointnet2-msg": PointNet2MSG,
    "dgcnn": DGCNN,
    "ldgcnn": LDGCNN,
    "pct": PCT,
    "robust": Robust,
}
SEGMENTERS: dict[str, Callable[..., Network]] = {"pointnet2-seg": PointNet2Segmenter}
ARCHITECTURES: dict[str, Callable[..., Network]] = {
    **CLASSIFIERS,
    **SEGMENTERS,
    "autoencoder": lambda _: AutoEncoder(),
    "autoencoder-defense": lambda _: BoxedAutoEncoder(),
    "pu-net": lambda _: PUNet(),
    "advgcgan": compact_gan,
    "advgcgan-plus": GAN,
    "advgcgan-paper": paper_gan,
    "lg-gan": LGGAN,
    "learned-ae": lambda _: AutoEncoder(),
    "r-gan": lambda _: RawGAN(),
    "l-gan": lambda _: LatentGAN(),
}
