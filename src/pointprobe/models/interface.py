"""What a model expects and returns, and how it is called accordingly."""

from collections.abc import Callable
from itertools import repeat
from typing import Any, Literal

import torch
from pydantic import Field, model_serializer
from torch import Tensor, nn

from .. import geometry
from ..data.frames import rotation_to_z
from ..errors import InputError, look_up
from ..settings import Settings

Model = Callable[..., Any]
Layout = Literal["bnc", "bcn", "pyg", "pyg-data"]
Normalisation = Literal["sphere", "centroid", "cube", "cube-centroid", "original"]
ALL_FEATURES = ("all",)
_OF_SEGMENTERS = ("point_scores", "category", "categories")


class Interface(Settings):
    """What a model expects and returns. A probe settles whatever is left as None."""

    layout: Layout | None = Field(
        default=None,
        description="[B, N, C], [B, C, N], model(pos, batch), or a PyTorch Geometric batch.",
    )
    normals: bool | None = Field(
        default=None,
        description="Whether normals that are estimated from the points follow them. By default "
        "they do, for a model of six channels on data without features.",
    )
    channels: int | None = Field(
        default=None, ge=3, description="How many values it takes a point, coordinates included."
    )
    features: tuple[str, ...] | None = Field(
        default=None,
        description="Which of the data's per-point features follow the coordinates. By default, "
        "all of them, if the model takes as many.",
    )
    points: int | None = Field(
        default=None, ge=1, description="How many points it needs a cloud, if a fixed number."
    )
    batch_size: int | None = Field(
        default=None, ge=0, description="The only batch size that it accepts; 0 for any."
    )
    output_key: int | str | None = Field(
        default=None, description="Which item of a tuple or dict holds the class scores."
    )
    output: Literal["logits", "probabilities"] | None = Field(
        default=None, description="What the scores are. Log-probabilities count as logits."
    )
    up: Literal["x", "y", "z"] = Field(default="z", description="The axis that points up.")
    normalisation: Normalisation = Field(
        default="sphere", description="How its training clouds were placed and scaled."
    )
    class_names: tuple[str, ...] | None = Field(default=None, description="Its classes, in order.")
    point_scores: Literal["bnk", "bkn"] | None = Field(
        default=None,
        description="For a segmenter, whether it returns [B, N, K] (or [B·N, K]) or [B, K, N].",
    )
    category: Literal["one-hot", "number"] | None = Field(
        default=None, description="How it takes each object's category, as a further argument."
    )
    categories: int | None = Field(
        default=None, ge=1, description="The length of its one-hot category."
    )
    accelerate: bool = Field(
        default=True,
        exclude=True,
        description="Whether attacks may search on a faster equivalent that agrees with it.",
    )

    @model_serializer(mode="wrap")
    def _as_stored(self, usual: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        """A classifier's record has none of a segmenter's fields."""
        return {k: v for k, v in usual(self).items() if v is not None or k not in _OF_SEGMENTERS}

    def inert(self) -> dict[str, str]:
        return {"features": "with estimated normals"} if self.normals else {}

    def feature_columns(self, available: tuple[str, ...]) -> list[int]:
        """Which of the data's features the model is given. Nothing ever stands in for them."""
        extra = (self.channels or 3) - 3
        if self.normals or not (extra or self.features):
            return []
        if self.features and self.features != ALL_FEATURES:
            positions = {name: position for position, name in enumerate(available)}
            columns = [look_up("feature of the data", name, positions) for name in self.features]
        else:
            columns = list(range(len(available)))
        estimates = extra == 3 and not (available or self.features) and self.normals is None
        if len(columns) != extra and not estimates:
            has = ", ".join(available[column] for column in columns) or "none"
            advice = "; choose with --features" if len(columns) > extra else ""
            normals = ", or give --normals to estimate normals" if extra == 3 else ""
            raise InputError(
                f"the model takes {extra} values after each point's coordinates, but the data's "
                f"features are {has}{advice}{normals}"
            )
        return columns


def raw_output(
    model: Model, interface: Interface, points: Tensor, categories: Tensor | None = None
) -> Any:
    """Whatever ``model`` returns for z-up ``points`` [B, N, 3], or [B, N, C] with features."""
    if interface.up != "z":
        turn = torch.tensor(rotation_to_z(interface.up).T).to(points)
        points = torch.cat([points[..., :3] @ turn, points[..., 3:]], dim=2)
    if points.shape[2] == 3 and interface.channels == 6:
        points = torch.cat([points, geometry.estimate_normals(points)], dim=2)
    if interface.channels not in (None, points.shape[2]):
        raise InputError(
            f"the model takes {interface.channels} values a point, not {points.shape[2]}"
        )
    # Map coordinates arrive in float64, and must stay so.
    dtype = torch.promote_types(points.dtype, torch.float32)
    dtype = dtype if dtype == torch.float64 else first_parameter(model).dtype
    points = points.to(dtype=dtype, copy=True)  # Some models centre their input in place.
    further = _category_argument(interface, points, categories)
    if interface.layout == "bnc":
        return model(points, *further)
    if interface.layout == "bcn":
        return model(points.mT.contiguous(), *further)
    rows = points.flatten(0, 1)
    batch = torch.arange(len(points), device=points.device).repeat_interleave(points.shape[1])
    if interface.layout == "pyg":
        return model(rows, batch, *further)
    from torch_geometric.data import Batch

    features = {"x": rows[:, 3:], "normal": rows[:, 3:]} if rows.shape[1] > 3 else {}
    return model(Batch(pos=rows[:, :3], batch=batch, **features), *further)


def _category_argument(
    interface: Interface, points: Tensor, categories: Tensor | None
) -> tuple[Tensor, ...]:
    """Probes, which have no data, give every cloud the first category."""
    if interface.category is None:
        return ()
    numbers = torch.zeros_like(points[:, 0, 0]).long() if categories is None else categories
    if interface.category == "number":
        return (numbers,)
    places = torch.arange(interface.categories or 1, device=points.device)
    return ((numbers[:, None] == places).to(points.dtype),)


def logits_of(
    model: Model, interface: Interface, points: Tensor, categories: Tensor | None = None
) -> Tensor:
    """[B, K], or a segmenter's [B, N, K], for z-up ``points`` [B, N, 3] of categories [B]."""
    size = interface.batch_size
    if not size:
        return _batch_logits(model, interface, points, categories)

    def batches(values: Tensor) -> Any:
        return torch.cat([values, values[:1].expand(-len(values) % size, *values.shape[1:])]).split(
            size
        )

    pairs = zip(
        batches(points), repeat(None) if categories is None else batches(categories), strict=False
    )
    return torch.cat([_batch_logits(model, interface, *pair) for pair in pairs])[: len(points)]


def _batch_logits(
    model: Model, interface: Interface, points: Tensor, categories: Tensor | None
) -> Tensor:
    scores = raw_output(model, interface, points, categories)
    if interface.output_key is not None:
        scores = scores[interface.output_key]
    if interface.point_scores == "bkn":
        scores = scores.reshape(len(points), -1, points.shape[1]).mT.float()
    else:
        scores = scores.reshape(*points.shape[: 2 if interface.point_scores else 1], -1).float()
    if scores.shape[-1] == 1:  # The score of the second of two classes.
        first = 1 - scores if interface.output == "probabilities" else torch.zeros_like(scores)
        scores = torch.cat([first, scores], dim=-1)
    if interface.output == "probabilities":
        return scores.clamp(min=torch.finfo(scores.dtype).tiny).log()
    return scores


def first_parameter(model: Model) -> Tensor:
    """It stands for the model's device and precision."""
    parameters = model.parameters() if isinstance(model, nn.Module) else ()
    return next((p for p in parameters if p.is_floating_point()), torch.empty(0))
