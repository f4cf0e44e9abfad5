"""What every built-in architecture shares."""

from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from .. import geometry
from ..errors import InputError
from ..geometry import Clouds
from .capabilities import Capabilities, points_on_card
from .card import Card
from .layers import has_hooks

# The density for which the papers chose their neighbourhoods.
DESIGN_POINTS = 1024


class Network(nn.Module):
    """Maps a batch [B, N, 3], or a list of clouds [N, 3], to one result a cloud.

    In eval mode on the CPU, a cloud's result is the same to the bit in any batch.
    """

    # How many points a worker takes through the network at once.
    chunk_points: ClassVar[int] = 8192
    # About how many bytes of a card's memory each point needs for a gradient, on the GPU's kernels.
    gpu_bytes: ClassVar[int] = 100_000
    # Whether the result is logits, and not points.
    classifies: ClassVar[bool] = True
    order_invariant: ClassVar[bool] = True

    # More for a network that takes features after the coordinates.
    channels = 3
    card: Card | None = None
    # Fingerprints of its training clouds, where those came from a source without splits.
    trained_on: frozenset[str] = frozenset()

    @property
    def capabilities(self) -> Capabilities:
        has_kernels = geometry.has_kernels(next(self.parameters())) and not self.is_hooked
        promised = Capabilities(
            thread_safe=has_kernels,
            batch_invariant=has_kernels,
            order_invariant=self.order_invariant,
            any_size=True,
            portable=True,
            batch_points=8192,
        )
        if not self.is_on_gpu_kernels:
            return promised
        device = next(self.parameters()).device
        return promised._replace(gpu_points=points_on_card(device, self.gpu_bytes))

    @property
    def is_as_built(self) -> bool:
        """Whether none of the user's code is among its modules or hooks."""
        homes = {type(module).__module__.partition(".")[0] for module in self.modules()}
        is_patched = any("forward" in vars(module) for module in self.modules())
        return homes <= {"pointprobe", "torch"} and not (is_patched or self.is_hooked)

    @property
    def is_on_gpu_kernels(self) -> bool:
        return geometry.has_gpu_kernels(next(self.parameters())) and not self.is_hooked

    @property
    def is_hooked(self) -> bool:
        """A hook is to see each batch whole, and in the caller's own thread."""
        return any(map(has_hooks, self.modules()))

    @property
    def declared_interface(self) -> dict[str, Any]:
        """What a probe would otherwise have to find."""
        named = self.card.features if self.card else {}
        return {
            "layout": "bnc",
            "channels": self.channels,
            "normals": False if self.channels == 3 or named else None,
            "features": tuple(named) or None,
            "points": self.card.points if self.card else DESIGN_POINTS,
            "batch_size": 0,
            "output": "logits",
            "class_names": self.card.class_names if self.card else None,
        }

    def compute(self, points: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_with_penalty(self, points: Tensor) -> tuple[Tensor, Tensor | float]:
        """The result, and the architecture's own term of the training loss."""
        return self.compute(points), 0.0

    def standardised(self, points: Tensor) -> Tensor:
        """With any features at the scale of coordinates, by the statistics on the card."""
        if not (self.card and self.card.features):
            return points
        means, deviations = points.new_tensor([(0, 1)] * 3 + list(self.card.features.values())).T
        return (points - means) / deviations

    def forward(self, points: Clouds) -> Tensor:
        return geometry.map_sizes(self._forward_batch, points)

    def _forward_batch(self, points: Tensor) -> Tensor:
        return self._run(self._checked(points))

    def _checked(self, points: Tensor) -> Tensor:
        if points.ndim != 3 or points.shape[2] != self.channels or points.numel() == 0:
            raise InputError(f"expected [B, N, {self.channels}] points, got {list(points.shape)}")
        return self.standardised(points)

    def _run(self, points: Tensor) -> Tensor:
        # The kernels' maxima skip NaN, which would pass for a prediction.
        if geometry.has_gpu_kernels(points):
            result, nothing = self.compute(points), 0 * points.detach().sum(dim=(1, 2))
            return result + nothing.view(-1, *[1] * (result.ndim - 1))
        if not geometry.has_kernels(points):
            return self.compute(points)
        if not np.isfinite(points.numpy(force=True)).all():
            raise InputError("the points contain NaN or infinity")
        if any(m.training or has_hooks(m) for m in self.modules()) or any(
            p.requires_grad for p in self.parameters()
        ):
            return self.compute(points)
        return geometry.map_chunks(self.compute, points, self.chunk_points)

    def scaled(self, count: int, points: int) -> int:
        """A number of neighbours or centres, reduced in proportion to train on sparser clouds."""
        return (
            max(count * min(points, DESIGN_POINTS) // DESIGN_POINTS, 2) if self.training else count
        )
