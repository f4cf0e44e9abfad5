"""A user's model, made to take [B, N, 3] and return logits."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from .. import geometry
from ..data.frames import rotation_to_z
from ..geometry import Clouds
from ..settings import Settings

Model = Callable[..., Any]
Layout = Literal["bnc", "bcn", "pyg", "pyg-data"]
Normalisation = Literal["sphere", "centroid", "cube", "original"]


class Interface(Settings):
    """What a model expects and returns. A probe settles the layout and the output."""

    # [B, N, C], [B, C, N], `model(pos, batch)`, or `model(data)` with a PyTorch Geometric Batch.
    layout: Layout | None = None
    normals: bool | None = None
    # How many points it needs a cloud. Files are resampled to this; None leaves them as they are.
    points: int | None = Field(default=None, ge=1)
    # The only batch size that the model accepts, as after `torch.export`; 0 for any.
    batch_size: int | None = Field(default=None, ge=0)
    # Which item of a tuple or dict holds the class scores.
    output_key: int | str | None = None
    output: Literal["logits", "probabilities"] | None = None
    up: Literal["x", "y", "z"] = "z"
    normalisation: Normalisation = "sphere"
    class_names: tuple[str, ...] | None = None


class Adapter(nn.Module):
    """Maps z-up clouds to logits, once its interface is settled.

    Position and scale are left to ``Victim``, which fixes them from the clean cloud.
    """

    def __init__(self, model: Model, interface: Interface) -> None:
        super().__init__()
        self.model, self.interface = model, interface
        self.training = getattr(model, "training", False)

    def forward(self, points: Clouds) -> Tensor:
        return geometry.map_sizes(self._logits, points)

    def _logits(self, points: Tensor) -> Tensor:
        size = self.interface.batch_size
        if not size:
            return self._scores(points)
        padded = torch.cat([points, points[:1].expand(-len(points) % size, -1, -1)])
        return torch.cat([self._scores(batch) for batch in padded.split(size)])[: len(points)]

    def _scores(self, points: Tensor) -> Tensor:
        scores = self.call(points)
        if self.interface.output_key is not None:
            scores = scores[self.interface.output_key]
        scores = scores.reshape(len(points), -1).float()
        if self.interface.output == "probabilities":
            return scores.clamp(min=torch.finfo(scores.dtype).tiny).log()
        return scores

    def call(self, points: Tensor) -> Any:
        """The model's own output for a batch."""
        interface = self.interface
        if interface.up != "z":
            points = points @ torch.tensor(rotation_to_z(interface.up).T).to(points)
        if interface.normals:
            points = torch.cat([points, geometry.estimate_normals(points)], dim=2)
        # A copy, since some models centre their input in place.
        points = points.to(dtype=_first_parameter(self.model).dtype, copy=True)
        if interface.layout == "bnc":
            return self.model(points)
        if interface.layout == "bcn":
            return self.model(points.mT.contiguous())
        rows = points.flatten(0, 1)
        batch = torch.arange(len(points), device=points.device).repeat_interleave(points.shape[1])
        if interface.layout == "pyg":
            return self.model(rows, batch)
        from torch_geometric.data import Batch

        normals = {"x": rows[:, 3:], "normal": rows[:, 3:]} if interface.normals else {}
        return self.model(Batch(pos=rows[:, :3], batch=batch, **normals))

    @property
    def device(self) -> torch.device:
        return _first_parameter(self.model).device


def _first_parameter(model: Model) -> Tensor:
    parameters = model.parameters() if isinstance(model, nn.Module) else ()
    return next((p for p in parameters if p.is_floating_point()), torch.empty(0))
