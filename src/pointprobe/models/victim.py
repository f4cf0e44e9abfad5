"""A classifier bound to the clean clouds on which it is being tested."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from .. import geometry
from ..data.frames import Frame, rotation_to_z
from ..errors import InputError
from ..geometry import Clouds
from .adapter import Adapter, Model, Normalisation
from .borrowing import frozen, full_precision, reseed, seeded
from .network import Network
from .probing import adapt

# Clouds that go through a built-in network in one call, in points.
_VERDICT_POINTS = 65536


class Victim:
    """Logits and verdicts for versions of the clean clouds.

    The move into the model's own normalisation is fixed from each clean cloud, so that nothing
    is renormalised between attack and verdict.
    """

    def __init__(self, adapter: Adapter, clean: Clouds, frame: Frame | None = None) -> None:
        self.adapter, self.clean, self.frame, self.device = adapter, clean, frame, adapter.device
        # The position of its first cloud in the whole set.
        self.first = 0
        # How often an attack has run out of memory, and halved its batch.
        self.halvings = 0
        self._placement = _placement(adapter.interface.normalisation, clean, frame)
        # Whether a cloud's logits are the same to the bit in any batch and on any thread.
        self.is_tuned = isinstance(adapter.model, Network) and geometry.has_kernels(
            next(adapter.model.parameters())
        )

    def logits(self, points: Tensor, clouds: Tensor) -> Tensor:
        """Logits [B, K] for ``points`` [B, N, 3], which derive from the clean ``clouds`` [B]."""
        return self.adapter(self.placed(self.fitted(points), clouds))

    def fitted(self, points: Tensor) -> Tensor:
        """Thinned or repeated, where the model takes only the clean clouds' number of points."""
        wanted, is_ours = self.adapter.interface.points, isinstance(self.adapter.model, Network)
        if is_ours or wanted == points.shape[1] or wanted != len(self.clean[0]):
            return points
        order = geometry.farthest_points(points, wanted)
        return geometry.gather(points, order[:, torch.arange(wanted) % order.shape[1]])

    def verdict_logits(self, points: Tensor, clouds: Tensor) -> Tensor:
        """As ``logits``, for the judge and not the attack."""
        return self.logits(points, clouds)

    def placed(self, points: Clouds, clouds: Tensor) -> Clouds:
        if self._placement is None:
            return points
        shifts, scales = self._placement[clouds.cpu(), None].to(points[0]).split([3, 1], dim=2)
        if isinstance(points, Tensor):
            return points * scales + shifts
        return [cloud * scales[row] + shifts[row] for row, cloud in enumerate(points)]

    @torch.no_grad()
    def exact_logits(self, points: Clouds, draw: int = 0, only: Sequence[int] = ()) -> Tensor:
        """Each cloud's logits as if it were classified alone, in float32, on the CPU: [n, K].

        ``only`` limits them to some rows.
        """
        rows = only or range(len(points))
        results: dict[int, Tensor] = {}
        with seeded(0), geometry.low_precision(False), full_precision(self.device):
            for places in geometry.indices_by_size([points[row] for row in rows]):
                group = [rows[place] for place in places]
                size = max(_VERDICT_POINTS // len(points[group[0]]), 1) if self.is_tuned else 1
                for clouds in torch.tensor(group).split(size):
                    reseed(draw)  # A random model gets the same draws for every cloud.
                    batch = (
                        torch.stack([points[i] for i in clouds.tolist()]).float().to(self.device)
                    )
                    results.update(
                        zip(clouds.tolist(), self.verdict_logits(batch, clouds).cpu(), strict=True)
                    )
        logits = torch.stack([results[row] for row in rows])
        if logits.ndim != 2 or logits.shape[1] < 2:
            raise InputError(
                f"the model returns {list(logits.shape[1:])} a cloud, not class scores"
            )
        if logits.isnan().any():
            cloud = self.first + rows[int(logits.isnan().any(dim=1).nonzero()[0])]
            raise InputError(f"the model returns NaN for cloud {cloud}")
        return logits

    def classes(self) -> int:
        return self.exact_logits(self.clean[:1]).shape[1]

    def predict(self, points: Clouds) -> Tensor:
        return self.exact_logits(points).argmax(dim=1)


@contextmanager
def borrowed(model: Model, clean: Clouds, frame: Frame | None = None) -> Iterator[Victim]:
    """The model as a ``Victim``: in eval mode and frozen, until the block ends."""
    adapter = adapt(model, probe_points=len(clean[0]))
    if isinstance(adapter.model, Network) and not adapter.model.classifies:
        raise InputError("an auto-encoder, an upsampler or a critic is not a classifier")
    with frozen(adapter.model):
        yield Victim(adapter, clean, frame)


def _placement(normalisation: Normalisation, clean: Clouds, frame: Frame | None) -> Tensor | None:
    """The shift and scale [n, 4] that take each cloud to where the model expects it."""
    if normalisation == "sphere" or (normalisation == "original" and frame is None):
        return None
    if frame is not None and normalisation == "original":
        shifts = torch.from_numpy(frame.centres @ rotation_to_z(frame.up))
        return torch.cat([shifts, torch.from_numpy(frame.scales)[:, None]], dim=1)

    def place(cloud: Tensor) -> Tensor:
        if normalisation == "centroid":
            centre = cloud.mean(dim=0)
            extent = (cloud - centre).norm(dim=1).max()
        else:
            centre = (cloud.amin(dim=0) + cloud.amax(dim=0)) / 2
            extent = (cloud - centre).abs().max()
        return torch.cat([-centre, centre.new_ones(1)]) / extent.clamp(min=1e-12)

    return torch.stack([place(cloud.detach().cpu()) for cloud in clean])
