"""The defences that pass a cloud through a trained network."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, nn

from .. import geometry
from ..architectures.autoencoder import AutoEncoder
from ..architectures.punet import PUNet
from ..geometry import Clouds
from ..models.loading import load_network
from ..randomness import Draws
from ..settings import Settings
from .base import BATCHED, Defense, ModelBehind
from .sor import SOR

Weights = Annotated[
    str | Path, Field(description="A bundled name, or a file from `pointprobe train`.")
]


def _through(network: nn.Module, points: Tensor) -> Tensor:
    if next(network.parameters()).device != points.device:
        network.to(points.device)
    return network(points.float())


class Reconstruction(Defense):
    """Rebuilds the cloud with an auto-encoder: by default not AdvPC's own (Hamdi et al. 2020).

    Example:
        >>> import pointprobe as pp, torch
        >>> pp.defenses.Reconstruction()(torch.rand(2, 100, 3)).shape
        torch.Size([2, 1024, 3])
    """

    class Options(Settings):
        weights: Weights = "autoencoder-defense"

    capabilities = BATCHED._replace(order_invariant=True)

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.network = load_network(self.options.weights, AutoEncoder, "an auto-encoder")
        self.eval()

    def defend_batch(self, points: Tensor, draws: Draws, model: ModelBehind | None) -> Clouds:
        return _through(self.network, points)


class DUPNet(Defense):
    """SOR, then PU-Net, which doubles the points (Zhou et al. 2019).

    Example:
        >>> import pointprobe as pp, torch
        >>> pp.defenses.DUPNet(thin=False)(torch.rand(2, 100, 3)).shape
        torch.Size([2, 200, 3])
    """

    class Options(SOR.Options):
        weights: Weights = "pu-net"
        thin: bool = Field(
            default=True,
            description="Restore the number of points by farthest-point sampling. A network with "
            "a fixed count of neighbours loses accuracy on denser clouds than it was trained on.",
        )

    gradient = "kept"
    capabilities = BATCHED

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.denoiser = SOR(**self.options.model_dump(include=set(SOR.Options.model_fields)))
        self.network = load_network(self.options.weights, PUNet, "a PU-Net")
        self.eval()

    def defend_batch(self, points: Tensor, draws: Draws, model: ModelBehind | None) -> Clouds:
        def upsampled(batch: Tensor) -> Tensor:
            dense = _through(self.network, batch)
            if not self.options.thin:
                return dense
            return geometry.gather(dense, geometry.farthest_points(dense, points.shape[1]))

        return geometry.map_sizes(upsampled, self.denoiser.defend_batch(points, draws, model))
