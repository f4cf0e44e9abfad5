"""What a success needs beside a fooled victim: the cloud must still be a shape of its class."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...architectures.gan import GAN
from ...pipeline.scorer import Measure, Measured
from .facing import Facing
from .realism import ShapeTest


@dataclass(frozen=True, eq=False)
class Judge:
    """For the clouds [B, N, 3] of one class, in the data's frame. ``gan`` is the first stage."""

    gan: GAN
    own_class: int
    facing: Facing
    test: ShapeTest

    def auxiliary_agrees(self, clouds: Tensor) -> Tensor:
        logits = self.gan(self.facing.inward(clouds).to(self.gan.device))
        return (logits.argmax(dim=1) == self.own_class).cpu()

    def realistic(self, clouds: Tensor) -> Tensor:
        return self.test(clouds)


def measures(judges: Mapping[str, Judge]) -> dict[str, Measure]:
    """The scorer's further columns, from each class's judge: for a cloud and for its control."""
    return {
        ("noise_" if of_control else "") + name: partial(_verdicts, judges, name, of_control)
        for of_control in (False, True)
        for name in ("auxiliary_agrees", "realistic")
    }


@torch.no_grad()
def _verdicts(judges: Mapping[str, Judge], name: str, of_control: bool, found: Measured) -> object:
    if (clouds := found.control if of_control else found.points) is None:
        return np.zeros(len(found.points), bool)
    return getattr(judges[found.entry.label or ""], name)(torch.stack(list(clouds)))
