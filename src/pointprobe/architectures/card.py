"""The record that travels with trained weights."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Card(BaseModel):
    """What a set of weights expects, where it came from and how well it does."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # Before format 3, the architecture "advgcgan" meant what is now "advgcgan-plus".
    format_version: Literal[1, 2, 3] = 1
    architecture: str
    class_names: tuple[str, ...]
    up: Literal["z"] = "z"
    normalisation: Literal["unit sphere"] = "unit sphere"
    points: int
    # In format 2: the per-point features that it takes, each with its offset and scale.
    features: dict[str, tuple[float, float]] = {}
    command: str
    data: str
    data_licence: str
    metrics: dict[str, float] = {}
