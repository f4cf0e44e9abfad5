"""The architectures, by name."""

from collections.abc import Callable

from .autoencoder import AutoEncoder, BoxedAutoEncoder
from .dgcnn import DGCNN
from .ldgcnn import LDGCNN
from .network import Network
from .pointnet import PointNet
from .pointnet2 import PointNet2MSG, PointNet2SSG
from .punet import PUNet

# Each is built from the number of classes, and any keyword arguments of its own.
CLASSIFIERS: dict[str, Callable[..., Network]] = {
    "pointnet": PointNet,
    "pointnet2-ssg": PointNet2SSG,
    "pointnet2-msg": PointNet2MSG,
    "dgcnn": DGCNN,
    "ldgcnn": LDGCNN,
}
ARCHITECTURES: dict[str, Callable[..., Network]] = {
    **CLASSIFIERS,
    "autoencoder": lambda _: AutoEncoder(),
    "autoencoder-defense": lambda _: BoxedAutoEncoder(),
    "pu-net": lambda _: PUNet(),
}
