"""The defences that pass a cloud through a trained network."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from .. import geometry
from ..architectures.autoencoder import AutoEncoder
from ..models.loading import load_network
from ..architectures.punet import PUNet
from ..settings import checked_arguments
from .base import Defense
from .sor import SOR


def _through(network: nn.Module, cloud: Tensor) -> Tensor:
    if next(network.parameters()).device != cloud.device:
        network.to(cloud.device)
    return network(cloud[None].float())[0]


class Reconstruction(Defense):
    """Classifies the reconstruction by an auto-encoder: by default, not the one AdvPC uses."""

    is_reentrant = True

    @checked_arguments
    def __init__(self, *, weights: str | Path = "autoencoder-defense") -> None:
        super().__init__()
        self.network = load_network(weights, AutoEncoder, "an auto-encoder")
        self.eval()

    def defend(self, cloud: Tensor, random: np.random.Generator) -> Tensor:
        return _through(self.network, cloud)


class DUPNet(Defense):
    """SOR, then PU-Net, which doubles the points (Zhou et al. 2019). Takes SOR's settings too.

    With ``thin``, farthest-point sampling then restores the number of points, since a network
    with neighbourhoods of fixed count loses accuracy on clouds denser than it was trained on.
    """

    gradient = "kept"
    is_reentrant = True

    @checked_arguments
    def __init__(self, *, weights: str | Path = "pu-net", thin: bool = True, **sor: Any) -> None:
        super().__init__()
        self.thin = thin
        self.denoiser = SOR(**sor)
        self.network = load_network(weights, PUNet, "a PU-Net")
        self.eval()

    def defend(self, cloud: Tensor, random: np.random.Generator) -> Tensor:
        dense = _through(self.network, self.denoiser.defend(cloud, random))
        return dense[geometry.farthest_points(dense[None], len(cloud))[0]] if self.thin else dense
